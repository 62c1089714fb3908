"""A product of `scipy.sparse` matrices as one of designs of one block, so that it can go to the devices.

It is priced from their shapes and counts. Only a call that does go there converts them, and any other is SciPy's.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._operands.design.blocks import SparseRows
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.sparse_products import as_rows
from gpu_linalg._plan.call import Call, Shown


def through_blocks(call: Call, bind: Callable[..., Call], matrices: int, *, by_columns: bool = False) -> Call:
    """`call` is for the host alone, and stays so unless it is in float64 and only its first `matrices` are sparse.

    `bind` takes its arguments, with designs for the sparse ones. With `by_columns`, CSC is a design's transpose.
    """
    sparse = [at for at, operand in enumerate(call.operands) if isinstance(operand, Sparse)]
    if call.dtype != FLOAT64 or max(sparse) >= matrices or any(call.operands[at].ndim != 2 for at in sparse):
        return call
    if any(0 in shape for shape in call.shapes):
        return call
    whole = cast(Callable[..., Any], call.kernel.plain)
    shown = tuple([Shown(operand.form, operand.store is not None) for operand in call.operands])

    def bound(block_of: Callable[[Any, bool], SparseRows[Array]]) -> Call:
        arguments: list[Any] = list(call.operands)
        for at in sparse:
            matrix = arguments[at].values
            transposed = by_columns and matrix.format == "csc"
            arguments[at] = Blocks(matrix.shape[transposed], [block_of(matrix, transposed)], ["sparse"], transposed)
        other = bind(*arguments)
        # This kernel holds the operands, which is safe since no call with a sparse argument is replayed.
        other.kernel.plain = lambda *parts: whole(*[operand.values for operand in call.operands])
        other.kernel.plain_flops = call.kernel.plain_flops
        return other._replace(out=call.out, shown=shown)

    return bound(_stand_in)._replace(for_devices=lambda: bound(_converted))


def _stand_in(matrix: Any, transposed: bool) -> SparseRows[Array]:
    """It may have duplicates, or no values at all, since nothing is computed from it."""
    if matrix.format == ("csc" if transposed else "csr"):
        return _block_of(matrix, matrix.shape[not transposed])
    (rows, width), entries = matrix.shape, matrix.nnz
    edges, columns = np.broadcast_to(np.int32(0), rows + 1), np.broadcast_to(np.int32(0), entries)
    return SparseRows(edges[:-1], edges[1:], columns, np.broadcast_to(matrix.dtype.type(0), entries), width)


def _converted(matrix: Any, transposed: bool) -> SparseRows[Array]:
    return _block_of(as_rows(matrix.T if transposed else matrix), matrix.shape[not transposed])


def _block_of(compressed: Any, width: int) -> SparseRows[Array]:
    edges = compressed.indptr
    return SparseRows(edges[:-1], edges[1:], compressed.indices[: edges[-1]], compressed.data[: edges[-1]], width)
