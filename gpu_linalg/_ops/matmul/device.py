"""`numpy.matmul` on a device."""

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas, runs_of
from gpu_linalg._backends.device.protocol import LARGEST_BATCH


def product(blas: DeviceBlas, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> str:
    """Of vectors, matrices and stacks, with broadcasting."""
    if b.ndim == 1:
        b, out = b.with_axis(1), out.with_axis(out.ndim)
    if a.ndim == 1:
        a, out = a.with_axis(0), out.with_axis(out.ndim - 1)
    if out.ndim == 2:
        return blas.named(blas.multiply(a, b, out, blas.add))
    for count, strides, (left, right, result) in runs_of((a, b, out), LARGEST_BATCH):
        blas.gemm(left, right, result, blas.add, count, strides)
    return blas.named("batched gemm")
