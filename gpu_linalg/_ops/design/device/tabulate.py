"""The launches of tabulate.cuh: tables of the rows' weights, times their values."""

import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program, only, remembered
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.device.axes import (
    FUNCTIONS,
    MODULE,
    Axis,
    PackedAxes,
    kinds_in,
    lanes_in,
    listed_entries,
    packed_array,
)

# `enum Pass`.
_FLOATS, _PEAKS, _LIMBS = range(3)
# A cell's two limbs and its peak.
WORDS_PER_EXACT_CELL = 3
# A table's copies should stay in the card's cache together.
_COPIED_CELLS = 1 << 20
_MOST_COPIES = 512
# As in tabulate.cuh.
SMALL_CELLS, NARROW_PAIR = 4096, 32


class Table(NamedTuple):
    axes: tuple[Axis, ...]  # in the order of their kinds
    sums: Any  # gapless, in C order, with a dimension for each axis. A cell that no row reaches becomes -0.


class Rows(NamedTuple):
    size: int
    deterministic: bool


def is_small(axes: tuple[Axis, ...], rows: Rows) -> bool:
    """Whether each block of threads sums its rows in shared memory."""
    return _function_for(axes, rows) == "tabulate_small"


def _function_for(axes: tuple[Axis, ...], rows: Rows) -> str:
    keys, sparse, factors = kinds_in(axes)
    if sparse or factors > 2:
        return "tabulate_any"
    if len(axes) == factors == 2 and axes[0].size + axes[1].size <= NARROW_PAIR:
        return "tabulate_narrow"
    fits = math.prod([axis.size for axis in axes]) <= SMALL_CELLS
    return "tabulate_small" if fits and keys and not rows.deterministic else "tabulate"


@remembered
def _launches(
    program: Program, tables: tuple[Table, ...], rows: Rows, work: DeviceArray, weights: DeviceArray | None
) -> list[Launch]:
    room = work.size // (WORDS_PER_EXACT_CELL if rows.deterministic else 1)
    copies = [_copies_of(table, rows, room) for table in tables]
    used = max([count * table.sums.size for count, table in zip(copies, tables, strict=True)])
    planes = [work.address + plane * used * ITEM_BYTES for plane in range(WORDS_PER_EXACT_CELL)]
    passes = (_PEAKS, _LIMBS) if rows.deterministic else (_FLOATS,)
    limb_bits = min(62 - rows.size.bit_length(), 52)  # so that no sum of limbs overflows

    def packed_sums(cells: int, count: int, which: int) -> bytes:
        return struct.pack("3Q2I2i", *planes, cells, count, which, limb_bits)

    clearing = packed_sums(used, 1, passes[-1]) + bytes(16)
    launches = [Launch((ceil_div(used, THREADS), 1), clearing, only("clear"), function="clear")]
    for table, count in zip(tables, copies, strict=True):
        sums = [packed_sums(table.sums.size, count, which) for which in passes]
        launches += _passes_over_rows(program, table, rows, weights, sums)
        abreast = THREADS if count <= 16 else 16
        collection = sums[-1] + struct.pack("QI4x", table.sums.address, abreast)
        launches.append(
            Launch((ceil_div(table.sums.size, abreast), 1), collection, only("collect"), function="collect")
        )
    return launches


def _copies_of(table: Table, rows: Rows, room: int) -> int:
    additions, most = rows.size * lanes_in(table.axes), 16 if is_small(table.axes, rows) else _MOST_COPIES
    return max(min(min(room, _COPIED_CELLS, additions // 4) // table.sums.size, most), 1)


def _passes_over_rows(
    program: Program, table: Table, rows: Rows, weights: DeviceArray | None, passes: list[bytes]
) -> Iterator[Launch]:
    packed, lanes, (keys, sparse, factors) = PackedAxes(), lanes_in(table.axes), kinds_in(table.axes)
    packed.add(table.axes, table.sums.strides)
    function = _function_for(table.axes, rows)
    across = ceil_div(lanes, THREADS)
    abreast = ceil_div(lanes, across)
    most_down = max(program.blocks_at_once(function, only(function), THREADS, 0) // across, 1)
    rows_per_block = ceil_div(rows.size, most_down * THREADS) * THREADS
    grid = across, ceil_div(rows.size, rows_per_block)
    rest = struct.pack("2q3i2I4x", rows.size, rows_per_block, keys, sparse, factors, lanes, abreast)
    for sums in passes:
        yield Launch(grid, bytes(packed) + sums + packed_array(weights) + rest, only(function), function=function)


def _in_numpy(tables: tuple[Table, ...], rows: Rows, work: Array, weights: Array | None) -> None:
    work[:] = np.nan
    for axes, sums in tables:
        sums[...] = -0.0
        for owners, places, values in listed_entries(axes, rows.size):
            terms = values if weights is None else values * weights[owners]
            np.add.at(sums[None], (np.zeros_like(owners), *places), terms + 0.0)


TABULATE = OwnKernel(__package__, MODULE, _launches, _in_numpy, together=FUNCTIONS)
