"""The cost model: how long a call takes on each route.

A time is a sum of quantities (flops, bytes, matrices), each times a cost in seconds, so that fitting is linear.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from typing import NamedTuple, Self

from gpu_linalg._loading import load
from gpu_linalg.policy._facts import Machine, Work
from gpu_linalg.policy._ops import DESIGN_PASSES, RATED, OpSettings

_SERIAL_SIZE = 4e6  # about this many flops and bytes of a CPU call run at one thread's speed
_SERIAL_TRANSFER = 4e6  # and about this many bytes of a transfer are staged at one thread's speed
_CACHED_BYTES = 1e8  # about this many bytes of a repeated call come from the caches
_SMALL_RESULT_BYTES = 1e5
_STAGING_THREADS = 12  # more do not speed up the link
_BYTES_PER_CARD = 8_000_000  # a smaller part does not keep another card busy
_REORDERING_SECONDS = 1e-8  # for each sparse entry, on one thread; several times as long if they are shuffled
OVERLAP = 0.7  # how much of the shorter of bulk transfer and arithmetic hides behind the longer

LOWER_PRECISIONS = ("float32", "float16")


class CpuCosts(NamedTuple):
    """Seconds for each unit of work on the CPU."""

    call: float
    serial_flop: float  # small calls, on one thread
    serial_byte: float
    flop: float  # large calls, on all of the profile's threads
    narrow_flop: float  # per flop / √(narrowest dimension)
    operand_byte: float
    result_byte: float  # mostly the page faults of a new array
    matrix: float  # per matrix of a stack after the first
    uncached_byte: float  # on top of those, for data too large for the caches
    wake: float  # per √(flops and bytes): threads take turns to start, and more work gets more of them
    summed_flop: float  # extra where the result is too small to share out, so that threads add up partial sums


class GpuCosts(NamedTuple):
    """Seconds for each unit of work on one card."""

    call: float
    serial_upload_byte: float  # small transfers, staged by one thread
    serial_download_byte: float
    upload_byte: float  # large ones, staged by many
    download_byte: float
    flop: float
    narrow_flop: float
    memory_byte: float
    matrix: float


class TypeCosts(NamedTuple):
    """How a lower precision differs from float64, in every operation. Its fewer bytes are counted as they are."""

    cpu_flop_factor: float  # multiplies every cost of a flop
    gpu_flop_factor: float
    converted_byte: float  # seconds on one thread; added, since the fitted costs of a byte may be 0


class OpCosts(NamedTuple):
    """In float64."""

    op: str
    cpu: CpuCosts
    gpu: GpuCosts


@dataclass(frozen=True, kw_only=True)
class Rates:
    """What work costs on one machine."""

    name: str
    cpu_threads: int  # how many were at work when the costs were measured
    startup_seconds: float
    costs: tuple[OpCosts, ...] = field(repr=False, hash=False)  # not hashed, as rates are keys on the hot path
    types: Mapping[str, TypeCosts] = field(default_factory=dict, repr=False, hash=False)
    _by_op: dict[str, OpCosts] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_by_op", {costs.op: costs for costs in self.costs})

    def __setstate__(self, state: dict[str, object]) -> None:
        """What is derived is made again, since the pickle may be older than it."""
        vars(self).update(state)
        own = {costs.op for costs in self.costs}
        default = load("gpu_linalg.policy._profile_file").default_rates().on_threads(self.cpu_threads)
        # As when an older profile is read.
        vars(self)["costs"] = (*self.costs, *[costs for costs in default.costs if costs.op not in own])
        self.__post_init__()

    def of(self, op: str) -> OpCosts:
        """An operation's costs; those that it borrows if it was never measured."""
        return self._by_op.get(op) or self._by_op.get(RATED.get(op, OpSettings()).costs_like) or self._by_op["gemm"]

    @property
    def device_flops(self) -> float:
        """Flops per second of one card in float64, on a product of square matrices of order 4096."""
        gpu = self.of("gemm").gpu
        return 1 / max(gpu.flop + gpu.narrow_flop / math.sqrt(4096), 1e-18)

    def on_threads(self, threads: int) -> Self:
        """The same predictions, restated as if measured with another number of threads."""
        compute, memory, link = _slowdowns(self.cpu_threads, threads)
        cpu_factors = CpuCosts(1, 1, 1, compute, compute, memory, memory, 1, memory, 1, compute)
        gpu_factors = GpuCosts(1, 1, 1, link, link, 1, 1, 1, 1)
        costs = tuple(
            OpCosts(op, CpuCosts(*map(mul, cpu, cpu_factors)), GpuCosts(*map(mul, gpu, gpu_factors)))
            for op, cpu, gpu in self.costs
        )
        return replace(self, cpu_threads=threads, costs=costs)


def _slowdowns(measured: int, threads: int) -> tuple[float, float, float]:
    """How much slower arithmetic, memory and the link are on `threads` than on `measured` threads."""
    if threads == measured:
        return 1.0, 1.0, 1.0
    threads = max(threads, 1)
    # Threads share the memory bus, so moving bytes gains less from them than arithmetic does.
    link = math.sqrt(min(measured, _STAGING_THREADS) / min(threads, _STAGING_THREADS))
    return measured / threads, math.sqrt(measured / threads), link


def cpu_quantities(work: Work, compute: float = 1.0, memory: float = 1.0) -> tuple[float, ...]:
    """In the order of `CpuCosts`."""
    flops, operands, result = work.flops, work.operand_bytes, work.result_bytes
    touched = operands + result
    serial = _SERIAL_SIZE / (_SERIAL_SIZE + flops + touched)
    bulk_flops = flops * (1 - serial) * compute
    bulk = (1 - serial) * memory
    return (
        1.0,
        flops * serial,
        touched * serial,
        bulk_flops,
        bulk_flops / math.sqrt(work.narrowest or 1),
        operands * bulk,
        result * bulk,
        (work.batch or 1) - 1,
        touched * touched / (touched + _CACHED_BYTES) * memory,
        math.sqrt(flops + touched) * (1 - serial),
        bulk_flops * _SMALL_RESULT_BYTES / (_SMALL_RESULT_BYTES + result),
    )


def _serial_part(transfer: float) -> float:
    return transfer * _SERIAL_TRANSFER / (_SERIAL_TRANSFER + transfer)


def _cards_kept_busy(work: Work, cards: int) -> int:
    return min(cards, (work.operand_bytes + work.result_bytes) // _BYTES_PER_CARD) or 1


def gpu_quantities(work: Work, cards: int, link: float = 1.0) -> tuple[float, ...]:
    """In the order of `GpuCosts`, when exactly this many cards share the call."""
    touched = work.operand_bytes + work.result_bytes
    upload, download = work.upload_bytes, work.download_bytes
    if cards > 1:
        upload += work.shared_bytes * (cards - 1)
        link /= math.sqrt(cards)  # each card has its own link, but one host feeds them all
    serial_upload, serial_download = _serial_part(upload), _serial_part(download)
    flops = work.flops / cards
    return (
        (1 + cards) / 2,
        serial_upload,
        serial_download,
        (upload - serial_upload) * link,
        (download - serial_download) * link,
        flops,
        flops / math.sqrt(work.narrowest or 1),
        touched / cards,
        ((work.batch or 1) - 1) / cards,
    )


def gpu_phases(quantities: Sequence[float], costs: Sequence[float]) -> tuple[float, float, float]:
    """Seconds that nothing overlaps, of bulk transfer, and of arithmetic."""
    call, serial_up, serial_down, up, down, flops, narrow, memory, matrices = map(mul, quantities, costs)
    return call + serial_up + serial_down, up + down, flops + narrow + memory + matrices


def fetch_seconds(size: int, gpu: GpuCosts, link: float = 1.0) -> float:
    if not size:
        return 0.0
    serial = _serial_part(size)
    return gpu.call + serial * gpu.serial_download_byte + (size - serial) * link * gpu.download_byte


def _in_type(cpu: CpuCosts, gpu: GpuCosts, costs: TypeCosts, sharing: float) -> tuple[CpuCosts, GpuCosts]:
    """In a large call, converting a byte costs `sharing` times less than on one thread."""
    factor, on_gpu, converted = costs
    cpu = cpu._replace(
        serial_flop=cpu.serial_flop * factor,
        flop=cpu.flop * factor,
        narrow_flop=cpu.narrow_flop * factor,
        summed_flop=cpu.summed_flop * factor,
        serial_byte=cpu.serial_byte + converted,
        operand_byte=cpu.operand_byte + converted / sharing,
        result_byte=cpu.result_byte + converted / sharing,
    )
    return cpu, gpu._replace(flop=gpu.flop * on_gpu, narrow_flop=gpu.narrow_flop * on_gpu)


def predict(work: Work, rates: Rates, machine: Machine) -> tuple[float, float]:
    """Seconds on the CPU and on the GPU route, the latter without start-up and with one card if none is known."""
    if work.later_passes:
        return _with_later_passes(work, rates, machine)
    if work.design:
        return _of_design(work, rates, machine)
    _, cpu, gpu = rates.of(work.op)
    compute, memory, link = _slowdowns(rates.cpu_threads, machine.cpu_threads)
    if work.dtype != "float64" and (costs := rates.types.get(work.dtype)):
        # Converting is arithmetic, so it gains from every thread, unlike the bytes that `memory` scales.
        cpu, gpu = _in_type(cpu, gpu, costs, memory * max(machine.cpu_threads, 1))
    cpu_seconds = sum(map(mul, cpu_quantities(work, compute, memory), cpu))
    cards = machine.cards_used or _cards_kept_busy(work, machine.cards)
    serial, transfer, arithmetic = gpu_phases(gpu_quantities(work, cards, link), gpu)
    return (
        cpu_seconds + fetch_seconds(work.fetch_bytes, gpu, link),
        serial + transfer + arithmetic - OVERLAP * min(transfer, arithmetic),
    )


def scattered_part(work: Work) -> Work:
    """What a design's own rates price: all its bytes, and the flops that are not BLAS's."""
    return work._replace(op=work.design, design="", flops=max(work.flops - work.dense_flops, 0), narrowest=1)


def _of_design(work: Work, rates: Rates, machine: Machine) -> tuple[float, float]:
    cpu_seconds, gpu_seconds = predict(scattered_part(work), rates, machine)
    gpu_seconds += work.reordered_entries * _REORDERING_SECONDS
    _, cpu, gpu = rates.of(work.op)
    compute, width = _slowdowns(rates.cpu_threads, machine.cpu_threads)[0], math.sqrt(work.narrowest or 1)
    return (
        cpu_seconds + work.dense_flops * (cpu.flop + cpu.narrow_flop / width) * compute,
        gpu_seconds + work.dense_flops * (gpu.flop + gpu.narrow_flop / width) / (machine.cards_used or 1),
    )


def _with_later_passes(work: Work, rates: Rates, machine: Machine) -> tuple[float, float]:
    """On the GPU they need no upload but a vector's, and that of the rows for which the cards have no room."""
    cards, vector = machine.cards_used or 1, 8 * work.rows
    overflow = max(0, work.operand_bytes - machine.room * cards) if machine.room else 0
    flops, upload = 2 * work.rows * work.narrowest, vector + overflow
    one_pass = Work(
        "gemv", flops, work.rows, 1, work.narrowest, work.operand_bytes, 0, upload, 0, 0, 0, 0, True, False, work.dtype
    )
    if work.design:  # a row has about one code to look up for every eight bytes
        one_pass = one_pass._replace(design=DESIGN_PASSES, flops=work.operand_bytes // 4)
    cpu, gpu = predict(work._replace(later_passes=0), rates, machine)
    cpu_pass, gpu_pass = predict(one_pass, rates, machine)
    return cpu + work.later_passes * cpu_pass, gpu + work.later_passes * min(cpu_pass, gpu_pass)
