"""diag(XAXᵀ). A task multiplies a block of rows by A, and takes the dot products while both are in cache."""

from typing import Any

import numpy as np

from gpu_linalg._backends.host import drivers, scratch, team, thin
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, DType, ceil_div, describe, spans, working_type
from gpu_linalg._backends.host.routines import add_product
from gpu_linalg._ops.cross import row_blocks
from gpu_linalg._ops.quadratic_diag import host_loop


def quadratic_diag(x: Array, a: Array, out: Array) -> str:
    if host_loop.suits(x, out):
        host_loop.quadratic_diag(x, a, out)
        return "blocked native gemm"
    (n, p), dtype = x.shape, working_type(out)
    uses_blas = dtype in BLAS_PREFIXES
    if uses_blas and max(x.size, a.size) <= team.SMALL_COPY and drivers.has_usable_pool():
        np.copyto(out, in_numpy(dtype, x, a), casting="unsafe")
        return "numpy.matmul"
    threads = team.threads_for(n * p * (2 * p + team.ENTRY_COST))
    if not describe(a, dtype):
        a = a.astype(dtype, order="C")
    step = row_blocks.block_rows(p, dtype, row_blocks.block_bytes(threads))
    blocks = spans(n, min(step, ceil_div(n, threads)), 8)
    # A wide A goes in panels, for Ctrl-C's sake. Types without BLAS are about a hundred times slower.
    panels = spans(p, team.CALL_COST // (2 * p * blocks[0].stop * (1 if uses_blas else 100)))

    def task(index: int) -> None:
        with scratch.borrow() as (left, right):
            block = left.readable(x[blocks[index]], dtype)
            total = np.zeros(len(block), dtype)
            for panel in panels:
                team.checkpoint()
                product = right.like(block[:, panel], dtype)
                thin.multiply(block, a[:, panel], product)
                _add_row_dots(product, block[:, panel], total)
            np.copyto(out[blocks[index]], total, casting="unsafe")

    team.run(task, len(blocks), threads, uses_blas=uses_blas)
    return "blocked gemm" if uses_blas else "blocked numpy.matmul"


def in_numpy(dtype: DType, x: Array, a: Array) -> Any:
    x = x.astype(dtype, copy=False)
    return np.einsum("ij,ij->i", x @ a.astype(dtype, copy=False), x)


def _add_row_dots(product: Array, block: Array, total: Array) -> None:
    """It may overwrite `product`. NumPy starts its loop anew for each row, which is most of the time of a short one."""
    if total.dtype.char in "fd":
        product *= block
        add_product(product, np.ones((product.shape[1], 1), total.dtype), total[:, None])
    else:
        total += np.einsum("ij,ij->i", product, block)
