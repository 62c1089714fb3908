"""Products of wide blocks of numbers, which go through BLAS or the fused kernel, as those of plain matrices do."""

from collections.abc import Iterator, Sequence

from gpu_linalg._backends.device.array import FLOAT64, DeviceArray, dense
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._ops.cross import device as plain
from gpu_linalg._ops.design.device.strips import NARROW_COLUMNS
from gpu_linalg._ops.row_dots import row_dots

# Against a few columns, the design's own kernels keep up with BLAS to about this width.
_WIDE_COLUMNS = 32
# At a time, for converting them to be worth its launches.
_FEWEST_ROWS = 64
_ALIGNED_ITEMS = 32


def suits_blas(x: DeviceArray, other: DeviceArray, scratch: DeviceArray) -> bool:
    """For a product of `x` with a matrix of `other`'s columns."""
    narrower, wider = sorted((x.shape[1], other.shape[1]))
    if scratch.size < 2 * _FEWEST_ROWS * (narrower + wider + 1):
        return False
    return narrower >= NARROW_COLUMNS or (wider > _WIDE_COLUMNS and is_plain(x) and is_plain(other))


def is_plain(array: DeviceArray) -> bool:
    """Whether BLAS can read it as it is."""
    if array.dtype != FLOAT64 or array.ndim == 1:
        return array.dtype == FLOAT64 and array.strides[0] > 0
    (rows, columns), (down, across) = array.shape, array.strides
    return (down == 1 and across >= (rows if columns > 1 else 1)) or (across == 1 and down >= columns)


def add_cross(blas: DeviceBlas, x: DeviceArray, y: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> None:
    for _, rest, (left, right, *own) in _plain_rows(blas, (x, y, weights) if weights else (x, y)):
        plain.cross(rest, left, right, own[0] if own else None, out)


def add_lower_gram(blas: DeviceBlas, x: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> None:
    """`out` is column-major."""
    for _, rest, (rows, *own) in _plain_rows(blas, (x, weights) if weights else (x,)):
        plain.gram(rest, rows, own[0] if own else None, out)


def multiply(blas: DeviceBlas, x: DeviceArray, b: DeviceArray, out: DeviceArray, adds: bool) -> None:
    for span, _, (rows,) in _plain_rows(blas, (x,)):
        blas.multiply(rows, b, out.rows(*span), adds)


def row_forms(blas: DeviceBlas, x: DeviceArray, a: DeviceArray, out: DeviceArray) -> None:
    for (first, _), rest, (rows,) in _plain_rows(blas, (x,)):
        count, step = rows.shape[0], rest.scratch.size // x.shape[1]
        for start in range(0, count, step):
            stop = min(start + step, count)
            product = dense(rest.scratch.address, (stop - start, x.shape[1]), not rows.as_column_major()[0])
            blas.gemm(rows.rows(start, stop), a, product, False)
            row_dots(blas, rows.rows(start, stop), product, out.rows(first + start, first + stop))


def _plain_rows(
    blas: DeviceBlas, arrays: Sequence[DeviceArray]
) -> Iterator[tuple[tuple[int, int], DeviceBlas, list[DeviceArray]]]:
    """Ranges of rows, what adds their products, and the arrays' rows, converted into the scratch memory if need be."""
    count, scratch = arrays[0].shape[0], blas.scratch
    columns = sum([array.size // count for array in arrays if not is_plain(array)])
    step = min(scratch.size // 2 // columns, count) if columns else count
    used = ceil_div(step * columns, _ALIGNED_ITEMS) * _ALIGNED_ITEMS
    rest = DeviceBlas(blas.routines, blas.stream, scratch.rows(used, scratch.size), (True,), last=False)
    for start in range(0, count, step):
        span, address = (start, min(start + step, count)), scratch.address
        pieces = [array.rows(*span) for array in arrays]
        for position, piece in enumerate(pieces):
            if not is_plain(arrays[position]):
                pieces[position] = dense(address, piece.shape, piece.ndim == 2 and piece.strides[0] == 1)
                blas.routines.convert(piece, pieces[position])
                address += pieces[position].nbytes
        yield span, rest, pieces
