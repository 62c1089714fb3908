"""The sections of `python -m benchmarks`, in the order they run."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.sections import (
    contested,
    factors,
    glum_fit,
    gram_cpu,
    gram_gpu,
    irls,
    layers_cpu,
    layers_gpu,
    least_squares,
    memory,
    overhead,
    precisions,
    products,
    scaling,
    warm_calls,
)


class Section(NamedTuple):
    title: str
    run: Callable[[Bench], None]


SECTIONS = {
    "gram-resident": Section("gram, X and weights resident", gram_gpu.resident),
    "warm": Section("Warm calls on resident operands", warm_calls.warm_calls),
    "gram": Section("gram on the GPU, NumPy to NumPy", gram_gpu.gram),
    "crossprod": Section(
        f"crossprod with {gram_gpu.CROSSPROD_COLUMNS} columns in Y on the GPU, NumPy to NumPy", gram_gpu.crossprod
    ),
    "matmul": Section("matmul on the GPU, NumPy to NumPy", products.matmul),
    "solves-batches": Section("Solves and batches, automatic route, NumPy to NumPy", products.solves_and_batches),
    "factors": Section("cholesky and quadratic_diag on the GPU, NumPy to NumPy", factors.factors),
    "irls": Section("Poisson IRLS from NumPy arrays, upload counted", irls.irls),
    "wls": Section("wls from NumPy arrays, upload counted", least_squares.wls),
    "glum": Section("Poisson fit in glum from NumPy arrays, upload counted", glum_fit.glum_fit),
    "memory": Section("Memory", memory.memory),
    "scaling": Section("Ten times the rows", scaling.scaling),
    "overhead": Section("Small calls", overhead.overhead),
    "contested": Section("Cases that suit the peers", contested.contested),
    "precisions": Section("float32 and float16 on the GPU", precisions.precisions),
    "layers-resident": Section("Linear and conv, operands and result resident", layers_gpu.resident),
    "layers": Section("linear and conv on the GPU, NumPy to NumPy", layers_gpu.from_numpy),
    "cpu": Section("gram on the CPU, all cores", gram_cpu.all_cores),
    "cpu-2": Section("gram on the CPU, two cores", gram_cpu.two_cores),
    "layers-cpu": Section("conv and linear on the CPU", layers_cpu.layers),
}
