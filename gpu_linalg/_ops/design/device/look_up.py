"""The launches of look_up.cuh: for each row, the coefficients at its places, times its values there."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program, only, remembered
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.device.axes import (
    FUNCTIONS,
    MODULE,
    TURNS,
    Axis,
    PackedAxes,
    kinds_in,
    listed_entries,
    padded,
)

# As in look_up.cuh.
_MOST_LOOKUPS = 26
_LOOKUP = struct.Struct("Qq4H")
_MOST_ABREAST = 32
_TALLEST_GRID = 65535


class Lookup(NamedTuple):
    axes: tuple[Axis, ...]
    coefficients: Any  # with a dimension for each axis, and then one for the result's columns


@remembered
def _launches(program: Program, lookups: tuple[Lookup, ...], out: DeviceArray, adds: bool) -> list[Launch]:
    rows, columns = out.shape
    abreast = ceil_div(columns, ceil_div(columns, _MOST_ABREAST))
    launches: list[Launch] = []
    for function, turns in (("look_up", TURNS), ("look_up_any", 1)):
        grid = ceil_div(rows, THREADS // abreast * turns), min(ceil_div(columns, abreast), _TALLEST_GRID)
        for axes, packed in _batches([each for each in lookups if _function_for(each) == function]):
            counts = rows, columns, abreast, len(packed), adds or bool(launches)
            result = struct.pack("Q3q2I2i", out.address, *out.strides, *counts)
            argument = bytes(axes) + padded(packed, _MOST_LOOKUPS, _LOOKUP.size) + result
            launches.append(Launch(grid, argument, only(function), function=function))
    return launches


def _function_for(lookup: Lookup) -> str:
    _, sparse, factors = kinds_in(lookup.axes)
    return "look_up_any" if sparse or factors > 1 else "look_up"


def _batches(lookups: Sequence[Lookup]) -> Iterator[tuple[PackedAxes, list[bytes]]]:
    """As many at a time as a kernel's argument holds."""
    axes = PackedAxes()
    packed: list[bytes] = []
    for own, coefficients in lookups:
        if len(packed) == _MOST_LOOKUPS or not axes.has_room(own):
            yield axes, packed
            axes, packed = PackedAxes(), []
        packed.append(_LOOKUP.pack(coefficients.address, coefficients.strides[-1], len(axes.axes), *kinds_in(own)))
        axes.add(own, coefficients.strides[:-1])
    if packed:
        yield axes, packed


def _in_numpy(lookups: tuple[Lookup, ...], out: Array, adds: bool) -> None:
    if not adds:
        out[...] = 0
    for axes, coefficients in lookups:
        for rows, places, values in listed_entries(axes, len(out)):
            np.add.at(out, rows, values[:, None] * coefficients[places])


LOOK_UP = OwnKernel(__package__, MODULE, _launches, _in_numpy, together=FUNCTIONS)
