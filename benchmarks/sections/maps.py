"""Elementwise functions and sums of `gl.Array`s on the GPU, beside CuPy's."""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.readme import counts_for
from benchmarks.results import Row

ENTRIES, COLUMNS = 10_000_000, 5

# The name, the operands, and the expression. `f` holds one library's functions.
_CASES: tuple[tuple[str, tuple[str, ...], peers.Form], ...] = (
    ("exp(eta)", ("eta",), lambda f, eta: f.exp(eta)),
    ("y - mu, y int64", ("y", "mu"), lambda f, y, mu: y - mu),
    ("gammaln(mu)", ("mu",), lambda f, mu: f.gammaln(mu)),
    ("mu.sum(), to the host", ("mu",), lambda f, mu: float(mu.sum())),
    (f"P / v[:, None], {COLUMNS} columns", ("P", "v"), lambda f, p, v: p / v[:, None]),
    (f"P.sum(axis=1), {COLUMNS} columns", ("P",), lambda f, p: p.sum(axis=1)),
)
_NUMPY = SimpleNamespace(exp=np.exp, gammaln=scipy.special.gammaln)


def maps(bench: Bench) -> None:
    rows = bench.data.rows(ENTRIES // COLUMNS)

    @cache
    def operands() -> dict[str, Any]:
        [eta] = bench.data.arrays((rows * COLUMNS,))
        mu = np.exp(eta)
        y = counts_for(eta[:, None])
        return {"eta": eta, "mu": mu, "y": y, "P": mu.reshape(rows, COLUMNS), "v": bench.data.weights(rows)}

    for name, used, form in _CASES:
        bench.row(f"{name}, {rows * COLUMNS:,} entries", _row, operands, used, form)


def _row(
    bench: Bench, row: Row, operands: Callable[[], dict[str, Any]], used: tuple[str, ...], form: peers.Form
) -> None:
    arrays = [operands()[name] for name in used]
    expected = form(_NUMPY, *arrays)
    terms = max(array.size for array in arrays) // np.size(expected)
    bound = checks.rounding_bound(terms, 4 * checks.norm(expected))

    def check(result: Any) -> None:
        checks.require_small(result - expected, bound)

    def finished(*placed: Any) -> Any:
        result = form(_NUMPY, *placed)
        gl.synchronize()
        return result

    with gl.policy_context(mode="gpu"):
        bench.library(row, partial(finished, *map(gl.asarray, arrays)), check, "gpu")

    def cupy() -> Callable[[], Any]:
        functions = SimpleNamespace(exp=peers.load("cupy").exp, gammaln=peers.load("cupyx.scipy.special").gammaln)
        return peers.synchronised(form, functions, *peers.upload(*arrays))

    bench.gpu_peer(row, "CuPy", cupy, check)
    row.compare("CuPy")
