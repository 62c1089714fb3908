"""What `wls(..., full=True)` returns."""

from dataclasses import dataclass

from gpu_linalg._operands.protocol import Array


@dataclass(frozen=True, eq=False)
class WlsFit:
    coef: Array
    rank: int
    kept: Array
    inverse: Array
    logdet: float
    rss: float | Array
