"""Peak host and device memory, each measured in a fresh process."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, peers, processes
from benchmarks.bench import Bench, Mode, Readings
from benchmarks.data import LARGEST_SHAPE, ORDERS, Data, label
from benchmarks.readme import Program, counts_for
from benchmarks.results import Figure, Row

MB = 1e6
LONG_LOOP = 10_000
_SAMPLES, _WARM_SAMPLES = 10, 2  # the pools and the history of records fill up during the first
_LOOP_SHAPES = {"cpu": (40_000, 4), "gpu": (100_000, 20)}
_FLAT_MB = 4  # a vector kept at each step would be gigabytes, and a record several megabytes


def memory(bench: Bench) -> None:
    shape = label(_shape(bench.data))
    bench.row(f"host memory, gram {shape}, C and F, cpu", _host_row, "cpu", needs_gpu=False)
    bench.row(f"host memory, gram {shape}, C and F, gpu", _host_row, "gpu")
    bench.row(f"device memory, resident gram {shape}", _device_row)


def long_loop(bench: Bench) -> None:
    for mode, shape in _LOOP_SHAPES.items():
        bench.row(f"{label(shape)}, {mode}", _loop_row, mode, needs_gpu=mode == "gpu")


def _loop_row(bench: Bench, row: Row, mode: Mode) -> None:
    peers.load("psutil")
    row.route = mode

    def figures() -> list[Figure]:
        environment, steps = (
            {"GPU_LINALG_MODE": mode, "GPU_LINALG_DEVICES": "0"},
            bench.data.rows(LONG_LOOP // _SAMPLES),
        )
        [samples] = processes.stream(loop_process, steps, mode, environment=environment)
        row.notes = [f"{place} MB: " + " ".join(f"{n / MB:.0f}" for n in used) for place, used in samples.items()]
        growth = {place: max(used[_WARM_SAMPLES:]) - used[_WARM_SAMPLES - 1] for place, used in samples.items()}
        return [
            Figure(f"growth on the {place} once warm", n / MB, " MB", at_most=_FLAT_MB) for place, n in growth.items()
        ]

    _fill_in_turn(bench, row, figures)


def _host_row(bench: Bench, row: Row, mode: Mode) -> None:
    peers.load("psutil")
    row.route = mode

    def figures() -> list[Figure]:
        environment = {"GPU_LINALG_MODE": mode}
        [[start, extra]] = processes.stream(host_process, bench.data.scale, mode, environment=environment)
        return [
            Figure("the calls' own peak", extra / MB, " MB", at_most=300),
            Figure("starting CUDA and its libraries" if mode == "gpu" else "a first small call", start / MB, " MB"),
            Figure("together", (start + extra) / MB, " MB"),
        ]

    _fill_in_turn(bench, row, figures)


def _device_row(bench: Bench, row: Row) -> None:
    row.route = "gpu"

    def figures() -> list[Figure]:
        environment = {"GPU_LINALG_MODE": "gpu", "GPU_LINALG_DEVICES": "0"}
        [[size, fixed, extra, kept]] = processes.stream(device_process, bench.data.scale, environment=environment)
        return [
            Figure("peak beyond the fixed workspace, over the size of X", extra / size, at_most=1.1),
            Figure("peak beyond the fixed workspace and X", (extra - size) / MB, " MB"),
            Figure("fixed workspace, with cuBLAS but not the context", fixed / MB, " MB"),
            Figure("still held beyond it after close", kept / MB, " MB"),
        ]

    _fill_in_turn(bench, row, figures)


def _fill_in_turn(bench: Bench, row: Row, figures: Callable[[], list[Figure]]) -> None:
    def trial() -> Readings:
        row.figures = figures()
        return {row.title(figure.label): figure.value or 0 for figure in row.figures if figure.unit == " MB"}

    bench.in_turn(trial, "MB")


def loop_process(steps_between_samples: int, mode: Mode) -> None:
    [x], program = Data(0).arrays(_LOOP_SHAPES[mode]), Program(steps=steps_between_samples)
    counts, process = counts_for(x), peers.load("psutil").Process()
    meters = {"host": lambda: int(process.memory_info().rss)} | ({"card": _device_meter()} if mode == "gpu" else {})
    samples: dict[str, list[int]] = {place: [] for place in meters}
    X, y = program.place(x, counts)
    for _ in range(_SAMPLES):
        beta = program.loop(X, y)
        for place, used in meters.items():
            samples[place].append(used())
    _require_route(mode)
    checks.poisson_optimum(x, counts)(beta)
    processes.send(samples)


def host_process(scale: float, mode: Mode) -> None:
    data = Data(scale)
    n, p = _shape(data)
    matrices, w = [data.arrays((n, p), order=order)[0] for order in ORDERS], data.weights(n)
    process = peers.load("psutil").Process()

    def used() -> int:
        return int(process.memory_info().rss)

    cold = used()
    gl.gram(np.ones((64, p)), np.ones(64))  # too small to grow any pool that depends on the size
    started, mark = used(), _high_water_mark()
    results, peak = _watch(used, lambda: [gl.gram(x, w) for x in matrices])
    if _high_water_mark() > mark:  # the kernel's own figure misses no spike between samples
        peak = max(peak, _high_water_mark())

    _require_route(mode)
    for x, result in zip(matrices, results, strict=True):
        checks.product(x.T, x, w)(result)
    processes.send([started - cold, peak - started])


def device_process(scale: float) -> None:
    data = Data(scale)
    n, p = _shape(data)
    [x], w = data.arrays((n, p)), data.weights(n)
    used = _device_meter()

    def resident_gram(rows: int) -> tuple[Any, int]:
        with gl.resident(x[:rows]) as X:
            return gl.gram(X, w[:rows]), used()

    cold = used()
    resident_gram(64)
    started = used()
    (result, held), peak = _watch(used, lambda: resident_gram(n))
    if held - cold < x.nbytes:
        raise RuntimeError(f"X is not on the device: the driver counts {held - cold:,} of {x.nbytes:,} bytes")
    _require_route("gpu")
    checks.product(x.T, x, w)(result)
    processes.send([x.nbytes, started - cold, max(peak, held) - started, used() - started])


def _shape(data: Data) -> tuple[int, int]:
    return data.rows(LARGEST_SHAPE[0]), LARGEST_SHAPE[1]


def _require_route(route: str) -> None:
    routes = {record.route for record in gl.diagnostics.recent()}
    if routes != {route}:
        raise RuntimeError(f"expected the route {route}, got {sorted(routes)}")


def _watch(used: Callable[[], int], call: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result of `call`, and the most that `used` read meanwhile."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(used())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        result = call()
    finally:
        done.set()
        sampler.join()
    return result, max([*samples, used()])


def _high_water_mark() -> int:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), 0)


def _device_meter() -> Callable[[], int]:
    """Return a function, for any thread, that asks the driver how much of device 0 is in use."""
    driver = peers.load("cuda.bindings.driver")

    def checked(status: Any, *values: Any) -> tuple[Any, ...]:
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the CUDA driver answered {status!r}")
        return values

    checked(*driver.cuInit(0))
    [device] = checked(*driver.cuDeviceGet(0))
    [context] = checked(*driver.cuDevicePrimaryCtxRetain(device))

    def used() -> int:
        checked(*driver.cuCtxSetCurrent(context))
        free, total = checked(*driver.cuMemGetInfo())
        return int(total - free)

    return used
