"""XᵀWX and XᵀWY on a device: the fused kernel where it suits, else BLAS on blocks of weighted rows."""

from collections.abc import Callable, Iterator

from gpu_linalg._backends.device.array import FLOAT16, ITEM_BYTES, DeviceArray, DType, dense
from gpu_linalg._backends.device.blas import DeviceBlas, as_matrix
from gpu_linalg._ops.cross.forms import form_for
from gpu_linalg._ops.cross.fused import fused_cross
from gpu_linalg._ops.cross.mirror import mirror
from gpu_linalg._ops.cross.widening import widened_blocks

# syrk does half of gemm's flops but cannot spread a small result over the card.
_NARROWEST_SYRK = 768
# Room for the fused kernel's partial sums, or for a block of weighted rows.
_MOST_SCRATCH_BYTES = 128 << 20


def scratch_bytes(n: int, p: int, q: int, dtype: DType) -> tuple[int, int]:
    least = p + q + 2 if dtype == FLOAT16 else min(p, q)
    return least * ITEM_BYTES, min(_MOST_SCRATCH_BYTES, (n * (p + q) + 2 * p * q) * ITEM_BYTES + (1 << 18))


def gram(blas: DeviceBlas, x: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> str:
    """Stripes add up only the lower triangle, which the last one mirrors."""
    square = out.T if out.as_column_major()[0] else out
    routine = _lower_gram(blas, x, weights, square)
    if blas.last:
        mirror(blas, square)
    return routine


def cross(blas: DeviceBlas, x: DeviceArray, y: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> str:
    """`y` and `out` are both matrices or both vectors."""
    if weights is not None and x.dtype == FLOAT16:
        return _widened(blas, cross, (x, y, weights), out)
    if y.ndim == 1:
        y, out = y.with_axis(1), out.with_axis(1)
    refusal = fused_cross(blas, x, y, weights, out)
    if refusal is None:
        return form_for(blas.routines.card).kernel_name
    if y.shape[1] > x.shape[1]:  # weight the narrower side
        x, y, out = y, x, out.T
    for block, scaled, add in _weighted_blocks(blas, x, y, weights):
        routine = blas.multiply(block.T, scaled, out, add)
    return blas.named(routine, refusal)


def _lower_gram(blas: DeviceBlas, x: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> str:
    if weights is not None and x.dtype == FLOAT16:
        return _widened(blas, _lower_gram, (x, weights), out)
    refusal = fused_cross(blas, x, None, weights, out)
    if refusal is None:
        return form_for(blas.routines.card).kernel_name
    wide = x.shape[1] >= _NARROWEST_SYRK and x.dtype != FLOAT16
    for block, scaled, add in _weighted_blocks(blas, x, x, weights):
        a, b = as_matrix(block.T), as_matrix(scaled.T)
        if wide and a.transposed == b.transposed:
            rows, columns = block.shape
            blas.routines.syrk(columns, rows, a, b, as_matrix(out), add)
        else:
            blas.gemm(block.T, scaled, out, add)
    return blas.named("syrk" if wide else "gemm", refusal)


def _widened(blas: DeviceBlas, product: Callable[..., str], operands: tuple[DeviceArray, ...], out: DeviceArray) -> str:
    for number, (blocks, rest) in enumerate(widened_blocks(blas.routines, blas.scratch, *operands)):
        routine = product(DeviceBlas(blas.routines, blas.stream, rest, (blas.add or number > 0,)), *blocks, out)
    return f"{routine} in float32"


def _weighted_blocks(
    blas: DeviceBlas, x: DeviceArray, y: DeviceArray, weights: DeviceArray | None
) -> Iterator[tuple[DeviceArray, DeviceArray, bool]]:
    """Row blocks of X and of WY, the latter in the scratch memory, and whether each adds to a running sum."""
    if weights is None:
        yield x, y, blas.add
        return
    rows, columns = y.shape
    step = blas.scratch.nbytes // (columns * y.dtype.itemsize)
    row_major = y.as_column_major()[0]
    for start in range(0, rows, step):
        stop = min(rows, start + step)
        scaled = dense(blas.scratch.address, (stop - start, columns), not row_major, y.dtype)
        source, target = (y.rows(start, stop).T, scaled.T) if row_major else (y.rows(start, stop), scaled)
        m, n = target.shape
        address, weight_step = weights.rows(start, stop).address, weights.strides[0]
        blas.routines.dgmm(m, n, as_matrix(source), address, weight_step, as_matrix(target), not row_major)
        yield x.rows(start, stop), scaled, blas.add or start > 0
