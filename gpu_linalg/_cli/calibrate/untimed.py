"""Stand-ins for the sizes that a calibration did not reach. Without them, short calls set the rates of long ones."""

import statistics
from collections.abc import Iterator, Sequence

from gpu_linalg._cli.calibrate.probes import PROBES
from gpu_linalg._cli.explain.stand_ins import fleet_of, with_resident
from gpu_linalg._plan.router import work_of
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._facts import Card, Machine, Work
from gpu_linalg.policy._fitting import Sample

_AMPLE_BYTES = 1 << 40


def stand_ins(
    samples: Sequence[Sample], sizes: Sequence[int], prior: Rates, card: Card, cpu_threads: int
) -> Iterator[Sample]:
    """Each is as much slower than `prior` says as the largest calls that were timed on its route typically are."""
    machine = Machine("ready", 1, _AMPLE_BYTES, cpu_threads, 0.0)
    for route in ("cpu", "gpu"):
        seconds = {_kind(work): taken for work, own, taken in samples if own == route}
        slowdowns, untimed = [], []
        for works in _series(sizes, card, route):
            if timed := [at for at, work in enumerate(works) if _kind(work) in seconds]:
                largest, *larger = [
                    (work, predict(work, prior, machine)[route == "gpu"]) for work in works[timed[-1] :]
                ]
                slowdowns.append(seconds[_kind(largest[0])] / largest[1])
                untimed += larger
        if untimed:
            slowdown = statistics.median(slowdowns)
            yield from ((work, route, slowdown * predicted) for work, predicted in untimed)


def _series(sizes: Sequence[int], card: Card, route: str) -> Iterator[list[Work]]:
    """Each probe from small to large, in each way that is timed on this route."""
    workers = fleet_of(card, Policy()).select(Policy()).workers
    for probe in PROBES:
        calls = [probe.bind(entries) for entries in sizes]
        yield [work_of(call, workers, _AMPLE_BYTES) for call in calls]
        if route == "gpu":
            yield [work_of(with_resident(call), workers, _AMPLE_BYTES) for call in calls]


def _kind(work: Work) -> tuple[object, ...]:
    is_resident = work.upload_bytes < work.operand_bytes
    return work.op, work.dtype, work.flops, work.operand_bytes, is_resident
