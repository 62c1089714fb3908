"""Calls of every operation on awkward operands, each beside the line that a user of NumPy or SciPy would write."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

import gpu_linalg as gl
from benchmarks.data import Array, Data, label

ENTRIES = 4_000_000
WIDTHS = (1, 2, 4, 8, 16, 24, 45, 128, 600)
# These fit the caches, and take about a millisecond.
CACHED_ENTRIES, CACHED_WIDTHS = 300_000, (3, 12, 70, 250)
LAYOUTS = ("C", "F", "every other row", "every other column", "int64", "int8", "float32")
# Rows, columns and the share of the entries that is stored.
SPARSE = ((400_000, 50, 0.1), (200_000, 1000, 0.005), (20_000, 2000, 0.015), (50_000, 20, 0.5))
# How many matrices, and their order.
STACKS = ((1, 300), (1, 1000), (20, 200), (500, 64), (1000, 32), (5000, 12), (50_000, 3))


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    plain: Callable[[], Any]


def cases(data: Data, seed: int = 0) -> Iterator[Case]:
    """Their operands are made as they are reached, so that few are alive at once."""
    rng = np.random.default_rng(seed)
    for entries, p in [*product([ENTRIES], WIDTHS), *product([CACHED_ENTRIES], CACHED_WIDTHS)]:
        shape = max(data.rows(entries // p), 4 * p), p
        # C order at every width, and a seeded choice of the other layouts.
        for layout in ("C", *rng.choice(LAYOUTS[1:], 3, replace=False)):
            yield from _named(f"{label(shape)}, {layout}", _dense(_matrix(shape, layout, rng), rng))
    for rows, p, share in SPARSE:
        x = sparse.random_array((data.rows(rows), p), density=share, random_state=rng)
        for form in ("csr", "csc", "coo"):
            yield from _named(f"{label(x.shape)}, {form} at {share:.1%}", _sparse(x.asformat(form), rng))
    for count, order in STACKS:
        stack = (data.rows(count),) if count > 1000 else (count,) if count > 1 else ()
        yield from _named(f"{stack[0] if stack else 1:,} of order {order}", _squares(stack, order, rng))
    wide, y = rng.standard_normal((100, 2000)), rng.standard_normal(100)
    yield Case(
        "wls with dependent columns, 100 × 2,000",
        lambda: wide @ gl.wls(wide, y, dependent="zero"),
        lambda: wide @ np.linalg.lstsq(wide, y)[0],
    )


def _named(operands: str, group: Iterator[Case]) -> Iterator[Case]:
    return (case._replace(name=f"{case.name}, {operands}") for case in group)


def _matrix(shape: tuple[int, int], layout: str, rng: np.random.Generator) -> Array:
    n, p = shape
    if layout == "every other row":
        return rng.standard_normal((2 * n, p))[::2]
    if layout == "every other column":
        return rng.standard_normal((n, 2 * p))[:, ::2]
    if layout.startswith("int"):
        return rng.integers(-9, 10, shape).astype(layout)
    return rng.standard_normal(shape).astype("float32" if layout == "float32" else float, "F" if layout == "F" else "C")


def _dense(x: Array, rng: np.random.Generator) -> Iterator[Case]:
    (n, p), dtype = x.shape, x.dtype if x.dtype.kind == "f" else float
    w, signed, ys, beta, b = (
        each.astype(dtype) for each in (rng.uniform(0.5, 2, n), *map(rng.standard_normal, (n, (n, 3), p, (p, p))))
    )
    root = np.sqrt(w)

    def square() -> Array:
        floats = x.astype(dtype, copy=False)
        return floats.T @ floats

    yield Case("Xβ", lambda: gl.matmul(x, beta), lambda: x @ beta)
    yield Case("Xᵀv", lambda: gl.matmul(x.T, signed), lambda: x.T @ signed)
    yield Case("XB", lambda: gl.matmul(x, b), lambda: x @ b)
    yield Case("gram", lambda: gl.gram(x), square)
    yield Case("gram with weights", lambda: gl.gram(x, w), lambda: x.T @ (w[:, None] * x))
    yield Case("gram with weights of both signs", lambda: gl.gram(x, signed), lambda: x.T @ (signed[:, None] * x))
    yield Case("crossprod with a vector", lambda: gl.crossprod(x, signed, w), lambda: x.T @ (w * signed))
    yield Case("crossprod with 3 columns", lambda: gl.crossprod(x, ys, w), lambda: x.T @ (w[:, None] * ys))
    yield Case("quadratic_diag", lambda: gl.quadratic_diag(x, b), lambda: np.einsum("ij,ij->i", x @ b, x))
    yield Case("batched_gram", lambda: gl.batched_gram(x, ys), lambda: [x.T @ (each[:, None] * x) for each in ys.T])
    yield Case("qr", lambda: np.abs(gl.qr(x, mode="r")), lambda: np.abs(np.linalg.qr(x, mode="r")))
    yield Case("wls", lambda: gl.wls(x, signed, w), lambda: np.linalg.lstsq(root[:, None] * x, root * signed)[0])


def _sparse(x: Any, rng: np.random.Generator) -> Iterator[Case]:
    n, p = x.shape
    w, v, ys, beta, a = rng.uniform(0.5, 2, n), *map(rng.standard_normal, (n, (n, 3), p, (p, p)))
    yield Case("Xβ", lambda: gl.matmul(x, beta), lambda: x @ beta)
    yield Case("Xᵀv", lambda: gl.matmul(x.T, v), lambda: x.T @ v)
    yield Case("gram", lambda: gl.gram(x), lambda: (x.T @ x).toarray())
    yield Case("gram with weights", lambda: gl.gram(x, w), lambda: (x.T @ (sparse.diags_array(w) @ x)).toarray())
    yield Case("crossprod with a vector", lambda: gl.crossprod(x, v, w), lambda: x.T @ (w * v))
    yield Case("crossprod with 3 columns", lambda: gl.crossprod(x, ys, w), lambda: x.T @ (w[:, None] * ys))
    if n * p <= 10 * ENTRIES:  # the plain line holds a dense X A
        yield Case("quadratic_diag", lambda: gl.quadratic_diag(x, a), lambda: x.multiply(x @ a).sum(axis=1))


def _squares(stack: tuple[int, ...], n: int, rng: np.random.Generator) -> Iterator[Case]:
    noise = rng.standard_normal((*stack, n, n))
    a = noise @ noise.mT + n * np.eye(n)
    lower = np.linalg.cholesky(a)
    yield Case("matmul", lambda: gl.matmul(a, noise), lambda: a @ noise)
    yield Case("cholesky", lambda: gl.cholesky(a, lower=True), lambda: np.linalg.cholesky(a))
    yield Case("eigh", lambda: gl.eigh(a)[0], lambda: np.linalg.eigh(a)[0])
    yield Case("cho_inverse", lambda: gl.cho_inverse((lower, True)), lambda: np.linalg.inv(a))
    for columns in (1, 2, 10) if stack else (1, 2, 10, 20, 64, 300):
        b, sides = rng.standard_normal((*stack, n, columns)), f"with {columns} column{'s' * (columns > 1)}"
        # Older releases of SciPy take no stacks, and newer ones loop over them in Python.
        triangular = np.linalg.solve if stack else partial(linalg.solve_triangular, lower=True)
        definite = partial(np.linalg.solve, a) if stack else partial(linalg.cho_solve, (lower, True))
        yield Case(f"solve {sides}", partial(gl.solve, a, b), partial(np.linalg.solve, a, b))
        yield Case(
            f"solve_triangular {sides}",
            partial(gl.solve_triangular, lower, b, lower=True),
            partial(triangular, lower, b),
        )
        yield Case(f"cho_solve {sides}", partial(gl.cho_solve, (lower, True), b), partial(definite, b))
