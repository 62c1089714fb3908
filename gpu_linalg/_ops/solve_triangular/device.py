"""Triangular solves on a device: the right-hand sides are copied into `out`, and solved there."""

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas, as_matrix, runs_of
from gpu_linalg._backends.device.protocol import LARGEST_BATCH, TABLE_BYTES_PER_SYSTEM


def solve(
    blas: DeviceBlas, a: DeviceArray, b: DeviceArray, out: DeviceArray, *, lower: bool, unit_diagonal: bool
) -> str:
    """A⁻¹B. Stacks broadcast, and `b` may be `out`."""
    if b is not out:
        blas.copy(b, out)
    largest = min(LARGEST_BATCH, blas.scratch.nbytes // TABLE_BYTES_PER_SYSTEM)
    for count, (a_stride, b_stride), (factor, sides) in runs_of((a, out), largest):
        stored = as_matrix(factor, a_stride)
        # Row-major right-hand sides are their transpose to BLAS, which then solves XᵀAᵀ = Bᵀ.
        right = sides.as_column_major()[0]
        sides = sides.T if right else sides
        blas.routines.trsm(
            sides.shape[0],
            sides.shape[1],
            stored._replace(transposed=stored.transposed ^ right),
            as_matrix(sides, b_stride),
            not right,
            lower ^ stored.transposed,
            unit_diagonal,
            count,
            blas.scratch.address,
        )
    return blas.named("trsm")
