"""A convolution's own kernels, and their launches."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import DeviceArray, Ranges, dense, sum_type
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program, remembered
from gpu_linalg._backends.device.walks import (
    MOST_DIMENSIONS,
    MOST_ENTRIES,
    THREADS,
    boxes_of,
    grid_for,
    packed_array,
    packed_extents,
    type_name,
)
from gpu_linalg.nn._conv.device import in_numpy
from gpu_linalg.nn._conv.window import Axis, Window
from gpu_linalg.nn._ending import Ending, packed_epilogue
from gpu_linalg.nn._views import split, swapped

_UNIT_AXIS = Axis(size=1, taps=1, outputs=1, stride=1, dilation=1, before=0)
# About as many as a large card runs at once.
_RESIDENT_BLOCKS = 1024
_MOST_UNROLLED_TAPS = 49


class Mending(NamedTuple):
    """As in mending.cuh."""

    largest: int = 0  # the address of two floats, or 0 to sum every entry
    safe_product: float = 0.0

    def packed(self) -> bytes:
        return struct.pack("Qd", *self)

    def grid(self, entries: int) -> tuple[int, int]:
        return grid_for(min(entries, _RESIDENT_BLOCKS * THREADS) if self.largest else entries)


NO_MENDING = Mending()


@remembered
def _patches(program: Program, x: DeviceArray, axes: tuple[Axis, ...], tile: DeviceArray) -> list[Launch]:
    rest = packed_array(_in_3d(x)) + _packed_axes(axes) + struct.pack("q", tile.strides[0])
    rows = _in_3d(_first_taps(tile, axes, x.shape[0]))
    macros = _window_macros(axes, x)
    shared = 1 if macros["TAPS_X"] else axes[-1].taps
    return [Launch(grid_for(count, shared), head + rest, macros) for _, count, head in _boxes(rows)]


@remembered
def _convolve(
    program: Program, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending, mending: Mending
) -> list[Launch]:
    rest = packed_array(_in_3d(x)) + packed_array(_in_3d(w)) + _packed_window(window) + mending.packed()
    macros, launches = _window_macros(window.axes, x, w) | {"MENDING": bool(mending.largest)}, []
    for box, count, head in _boxes(_in_3d(out)):
        epilogue = packed_epilogue(ending.epilogue, [packed_array(_in_3d(term).cut(box)) for term in ending.arrays])
        launches.append(Launch(mending.grid(count), head + rest + epilogue, macros))
    return launches


def _largest(program: Program, images: DeviceArray, filters: DeviceArray, mending: Mending) -> list[Launch]:
    """Both arrays have no gaps, and the two floats are zero."""
    argument = struct.pack("2Q2qQ", images.address, filters.address, images.size, filters.size, mending.largest)
    blocks, _ = mending.grid(max(images.size, filters.size))
    return [Launch((blocks, 2), argument, {"ELEMENT": type_name(images.dtype)})]


@remembered
def _spread(
    program: Program, dy: DeviceArray, w: DeviceArray, dx: DeviceArray, window: Window, mending: Mending
) -> list[Launch]:
    return _spreading(dy, w, dx, window, mending, direct=True)


@remembered
def _add_patches(program: Program, tile: DeviceArray | None, axes: tuple[Axis, ...], dx: DeviceArray) -> list[Launch]:
    """A missing tile is never read, since some axis has no outputs."""
    source = _first_taps(tile, axes, dx.shape[0]) if tile else dx._replace(dtype=sum_type(dx.dtype))
    taps = dense(0, (1, 1, *[axis.taps for axis in axes]), False)
    taps = taps._replace(strides=tuple([stride * (tile.strides[0] if tile else 0) for stride in taps.strides]))
    return _spreading(source, taps, dx, Window(0, 0, 1, 1, axes), NO_MENDING, direct=False)


def _spreading(
    source: DeviceArray, w: DeviceArray, dx: DeviceArray, window: Window, mending: Mending, *, direct: bool
) -> list[Launch]:
    macros = _window_macros(window.axes, dx, source, w)
    macros.update(DIRECT=direct, MENDING=bool(mending.largest), SOURCE=type_name(source.dtype))
    macros["WIDEST_STRIDE"] = min(max([axis.stride for axis in window.axes]), 3)
    rest = packed_array(_in_3d(source)) + packed_array(_in_3d(w)) + _packed_window(window) + mending.packed()
    return [Launch(mending.grid(count), head + rest, macros) for _, count, head in _boxes(_in_3d(dx))]


def _window_macros(axes: Sequence[Axis], *arrays: DeviceArray) -> dict[str, int | str]:
    """The first array has the call's type."""
    taps = [axis.taps for axis in (*reversed(axes), _UNIT_AXIS, _UNIT_AXIS)[:3]]
    reach = sum([size * abs(step) for a in arrays for size, step in zip(a.shape[2:], a.strides[2:], strict=True)])
    reach += sum([axis.span + axis.size + axis.before + axis.stride + axis.dilation for axis in axes])
    macros: dict[str, int | str] = {
        "ELEMENT": type_name(arrays[0].dtype),
        "OFFSET": "int" if reach < 2**31 else "int64",
    }
    macros |= {
        f"TAPS_{name}": n * (math.prod(taps) <= _MOST_UNROLLED_TAPS) for name, n in zip("XYZ", taps, strict=True)
    }
    return macros | {"WIDEST_STRIDE": 3}


def _first_taps(tile: DeviceArray, axes: Sequence[Axis], images: int) -> DeviceArray:
    """The row of each channel's first tap, as (image, channel, *outputs)."""
    taps, (rows, columns) = math.prod([axis.taps for axis in axes]), tile.shape
    firsts = tile._replace(shape=(rows // taps, columns), strides=(tile.strides[0] * taps, 1))
    return swapped(split(firsts, 1, (images, *[axis.outputs for axis in axes])))


def _boxes(target: DeviceArray) -> Iterator[tuple[Ranges, int, bytes]]:
    """Each launch's box, its number of entries, and the `Box` and the target that begin its struct."""
    for box in boxes_of(target.shape, MOST_ENTRIES, MOST_DIMENSIONS):
        part, origin = target.cut(box), struct.pack("5q", *[start for start, _ in reversed(box)])
        yield box, part.size, packed_extents(part.shape) + origin + packed_array(part)


def _in_3d(array: DeviceArray) -> DeviceArray:
    while array.ndim < MOST_DIMENSIONS:
        array = array.with_axis(2)
    return array


def _packed_axes(axes: Sequence[Axis]) -> bytes:
    return struct.pack("18q", *[number for axis in (*reversed(axes), _UNIT_AXIS, _UNIT_AXIS)[:3] for number in axis])


def _packed_window(window: Window) -> bytes:
    return _packed_axes(window.axes) + struct.pack("2q", window.channels, window.filters)


# A row of the tile for each channel and tap, with what it reads for each image and output.
PATCHES = OwnKernel(__package__, "patches.cu", _patches, in_numpy.patches)
# Its adjoint. Without any outputs there is no tile, and dx gets zeros.
ADD_PATCHES = OwnKernel(__package__, "spread.cu", _add_patches, in_numpy.add_patches)
# Each output summed on its own, with no working memory; and the adjoint of that.
CONVOLVE = OwnKernel(__package__, "convolve.cu", _convolve, in_numpy.convolve)
SPREAD = OwnKernel(__package__, "spread.cu", _spread, in_numpy.spread)
# Only cuDNN's results need mending, and the simulator has no cuDNN.
LARGEST = OwnKernel(__package__, "largest.cu", _largest, in_numpy=None)
