"""The sections of `python -m benchmarks`, in the order they run."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Literal, NamedTuple

from benchmarks import pinning, processes
from benchmarks.bench import Bench, recording_errors
from benchmarks.results import REMAINDER, Row
from benchmarks.sections import (
    contested,
    cpu_sweep,
    designs,
    factorisations,
    factors,
    fresh_process,
    glm_fit,
    glum_fit,
    gram_cpu,
    gram_gpu,
    irls,
    layers_cpu,
    layers_gpu,
    least_squares,
    link,
    many_grams,
    maps,
    memory,
    overhead,
    precisions,
    products,
    resident_fit,
    scaling,
    sklearn_fits,
    small_integers,
    statsmodels_fits,
    tall_qr,
    warm_calls,
)


class Section(NamedTuple):
    title: str
    run: Callable[[Bench], None]
    process: Literal["shared", "fresh", "pinned"] = "shared"  # the last two are new, and "pinned" has two cores


SECTIONS = {
    "gram-resident": Section("gram, X and weights resident", gram_gpu.resident),
    "warm": Section("Warm calls on resident operands", warm_calls.warm_calls),
    "link": Section("Uploads and downloads, against pinned memory", link.link),
    "gram": Section("gram on the GPU, NumPy to NumPy", gram_gpu.gram),
    "crossprod": Section(
        f"crossprod with {gram_gpu.CROSSPROD_COLUMNS} columns in Y on the GPU, NumPy to NumPy", gram_gpu.crossprod
    ),
    "matmul": Section("matmul on the GPU, NumPy to NumPy", products.matmul),
    "solves-batches": Section("Solves and batches, automatic route, NumPy to NumPy", products.solves_and_batches),
    "factors": Section("cholesky and quadratic_diag on the GPU, NumPy to NumPy", factors.factors),
    "irls": Section("The README's loop, automatic route, against the same lines in CuPy", irls.on_the_gpu),
    "fresh": Section("Fits in a fresh process, import counted", fresh_process.first_fit),
    "irls-resident": Section("Poisson IRLS with only X resident, upload counted", resident_fit.resident_fit),
    "maps": Section("Elementwise functions and sums of Arrays on the GPU", maps.maps),
    "wls": Section("wls from NumPy arrays, upload counted", least_squares.wls),
    "glum": Section("Poisson fit in glum from NumPy arrays, upload counted", glum_fit.glum_fit),
    "glum-design": Section("Poisson fit in glum from a DataFrame with factors, all counted", glum_fit.glum_design),
    "statsmodels": Section("Fits in statsmodels, construction and bse counted", statsmodels_fits.statsmodels_fits),
    "sklearn": Section("Fits in scikit-learn, from NumPy arrays", sklearn_fits.sklearn_fits),
    "glm": Section("gl.glm from a DataFrame with factors, against glum", glm_fit.glm_fit),
    "qr": Section("Tall QR and rank-deficient fits", tall_qr.tall_qr),
    "factorisations": Section("eigh and stacks of small systems", factorisations.factorisations),
    "many-grams": Section("Many Gram matrices", many_grams.many_grams),
    "designs": Section("Designs of factors, smooths and sparse columns", designs.designs),
    "memory": Section("Memory", memory.memory),
    "long-loop": Section(f"Memory over {memory.LONG_LOOP:,} steps of the README's loop", memory.long_loop),
    "scaling": Section("Ten times the rows", scaling.scaling),
    "overhead": Section("Small calls", overhead.overhead, "fresh"),
    "small-arrays": Section("Operators of small Arrays", overhead.small_arrays, "fresh"),
    "contested": Section("Cases that suit the peers", contested.contested),
    "precisions": Section("float32 and float16 on the GPU", precisions.precisions),
    "small-integers": Section("Resident int8 times a vector, against float64", small_integers.small_integers),
    "layers-resident": Section("Linear and conv, operands and result resident", layers_gpu.resident),
    "layers": Section("linear and conv on the GPU, NumPy to NumPy", layers_gpu.from_numpy),
    "cpu": Section("gram on the CPU, all cores", gram_cpu.all_cores),
    "cpu-2": Section("gram on the CPU, two cores", gram_cpu.two_cores, "pinned"),
    "designs-cpu-2": Section("The insurance design on the CPU, two cores", designs.on_two_cores, "pinned"),
    "irls-cpu": Section("The README's loop on the CPU, all cores", irls.on_all_cores),
    "irls-cpu-2": Section("The README's loop on the CPU, two cores", irls.on_two_cores, "pinned"),
    "layers-cpu": Section("conv and linear on the CPU", layers_cpu.layers),
    "sweep": Section("Every operation on the CPU against the plain line, all cores", cpu_sweep.all_cores),
    "sweep-2": Section("Every operation on the CPU against the plain line, two cores", cpu_sweep.two_cores, "pinned"),
}


def run_here(bench: Bench, name: str) -> None:
    bench.section = name
    _guarded(bench, SECTIONS[name].run)


def run(bench: Bench, name: str) -> None:
    bench.section = name
    _guarded(bench, SECTIONS[name].run if SECTIONS[name].process == "shared" else _run_apart)


def section_process(name: str, scale: float, with_peers: bool) -> None:
    run_here(Bench(scale, with_peers, lambda row: processes.send(asdict(row))), name)


def _run_apart(bench: Bench) -> None:
    pinned = SECTIONS[bench.section].process == "pinned"
    if pinned and (reason := pinning.why_not()):
        bench.report(Row(bench.section, "every shape", skipped=reason))
        return
    arguments = (bench.section, bench.data.scale, bench.with_peers)
    with pinning.two_cores() if pinned else contextlib.nullcontext({}) as limits:
        for fields in processes.stream(section_process, *arguments, environment=limits):
            bench.report(Row.from_json(fields))


def _guarded(bench: Bench, section: Callable[[Bench], None]) -> None:
    remainder = Row(bench.section, REMAINDER)
    with recording_errors(remainder, "section"):
        section(bench)
    if remainder.errors:
        bench.report(remainder)
