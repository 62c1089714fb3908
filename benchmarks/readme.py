"""The README's Poisson fit, read from README.md, so that every library runs the lines as they are printed."""

from functools import cache
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import peers
from benchmarks.data import Array

STEPS = 8
_README = Path(__file__).resolve().parents[1] / "README.md"


class Program:
    """The README's lines, with another meaning for `np` and `gl` if they are to run in a peer."""

    def __init__(self, numpy: Any = np, library: Any = gl, steps: int = STEPS) -> None:
        self._modules = {"np": numpy, "gl": library}
        self._placing, self._loop = _compiled(steps)

    @classmethod
    def of_peer(cls, numpy: Any, weighted: peers.Form, steps: int = STEPS) -> "Program":
        return cls(numpy, SimpleNamespace(asarray=numpy.asarray, gram=lambda x, w: weighted(x, x, w)), steps)

    def place(self, x: Array, counts: Any) -> tuple[Any, Any]:
        names = self._modules | {"x": x, "counts": counts}
        exec(self._placing, names)
        return names["X"], names["y"]

    def loop(self, X: Any, y: Any) -> Array:
        names = self._modules | {"X": X, "y": y}
        exec(self._loop, names)
        return peers.on_host(names["beta"])

    def fit(self, x: Array, counts: Any) -> Array:
        return self.loop(*self.place(x, counts))


def counts_for(x: Array) -> Any:
    """int64, as the README draws them."""
    return np.random.default_rng(0).poisson(np.exp(0.3 * x[:, 0]))


def source() -> tuple[str, str]:
    """The line that places X and y, and the loop."""
    program = _README.read_text(encoding="utf-8").rpartition("```python\n")[2].partition("```")[0]
    placing, _, loop = program.split("\n\n")[-1].partition("\nprint(")[0].partition("\n")
    if "gl.asarray(" not in placing or f"range({STEPS})" not in loop:
        raise ValueError(f"the README's program no longer ends with gl.asarray and a loop of {STEPS} steps")
    return placing, loop


@cache
def _compiled(steps: int) -> tuple[CodeType, CodeType]:
    placing, loop = source()
    loop = loop.replace(f"range({STEPS})", f"range({steps})")
    return compile(placing, _README, "exec"), compile(loop, _README, "exec")
