"""A product of `scipy.sparse` matrices as one of designs of one block, so that it can go to the devices.

It is priced from their shapes and counts. Only a call that does go there converts them, and any other is SciPy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._operands.design.blocks import SparseRows
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.sparse_products import as_rows, multiplies_as_it_lies
from gpu_linalg._plan.call import Call, DeviceForm, Shown


def through_blocks(
    call: Call, bind: Callable[..., Call], matrices: int, *, by_columns: bool = False, host_converts: bool = True
) -> Call:
    """`call` is for the host alone, and stays so unless it is in float64 and only its first `matrices` are sparse.

    `bind` takes its arguments, with designs for the sparse ones. With `by_columns`, CSC is a design's transpose.
    Unless the `host_converts` them to rows too, that counts against the devices.
    """
    sparse = [at for at, operand in enumerate(call.operands) if isinstance(operand, Sparse)]
    if call.dtype != FLOAT64 or max(sparse) >= matrices or any(call.operands[at].ndim != 2 for at in sparse):
        return call
    if any(0 in shape for shape in call.shapes):
        return call

    def bound(block_of: Callable[[Any], SparseRows[Array]]) -> Call:
        arguments: list[Any] = list(call.operands)
        reordered = 0
        for at in sparse:
            matrix = arguments[at].values
            transposed = by_columns and matrix.format == "csc"
            rows = matrix.T if transposed else matrix
            arguments[at] = Blocks(rows.shape[0], [block_of(rows)], ["sparse columns"], transposed)
            if not host_converts and rows.format != "csr" and multiplies_as_it_lies(rows):
                reordered += rows.nnz
        shown = [Shown(operand.form, operand.store is not None) for operand in call.operands]
        return bind(*arguments)._replace(shown=tuple(shown), reordered_entries=reordered)

    return call._replace(for_devices=DeviceForm(lambda: bound(_stand_in), lambda: bound(_converted)))


def _stand_in(matrix: Any) -> SparseRows[Array]:
    (rows, width), entries = matrix.shape, matrix.nnz
    index = matrix.indptr.dtype.type if matrix.format in ("csr", "csc") else np.int32
    edges, columns = np.broadcast_to(index(0), rows + 1), np.broadcast_to(index(0), entries)
    return SparseRows(edges[:-1], edges[1:], columns, np.broadcast_to(matrix.dtype.type(0), entries), width)


def _converted(matrix: Any) -> SparseRows[Array]:
    rows = as_rows(matrix)
    edges = rows.indptr
    return SparseRows(edges[:-1], edges[1:], rows.indices[: edges[-1]], rows.data[: edges[-1]], rows.shape[1])
