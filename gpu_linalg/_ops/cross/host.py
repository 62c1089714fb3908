"""XᵀWX and XᵀWY on the host."""

from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross.tiles import BY_NUMPY, tiled_cross


def gram(x: Array, weights: Array | None, out: Array) -> str:
    routine = tiled_cross(x, x, weights, out, symmetric=True)
    if not (routine == BY_NUMPY and weights is None and out.dtype.kind == "f"):  # NumPy has then mirrored it
        mirror(out)
    return routine


def cross(x: Array, y: Array, weights: Array | None, out: Array) -> str:
    """`y` and `out` are both matrices or both vectors."""
    if y.ndim == 1:
        y, out = y[:, None], out[:, None]
    return tiled_cross(x, y, weights, out)
