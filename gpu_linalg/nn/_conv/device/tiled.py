"""A convolution and its gradients, as products of the filters with tiles of patches."""

import math

from gpu_linalg._backends.device.array import DeviceArray, DType, sum_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._ops.matmul.device import product
from gpu_linalg.nn._boxes import Boxes
from gpu_linalg.nn._conv.device.own_kernels import ADD_PATCHES, PATCHES
from gpu_linalg.nn._conv.tiles import Tile
from gpu_linalg.nn._conv.window import Window
from gpu_linalg.nn._ending import FINISH, Ending
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._linear.device import finished_product
from gpu_linalg.nn._space import SLACK_BYTES, Space, entries_within, pitch_of
from gpu_linalg.nn._views import merged, sliced, split, suits_blas, swapped

# Smaller images make poor matrices of their own.
_LEAST_POINTWISE_IMAGE = 128
# For each matrix of the batch. Only a product of its own has its sum spread over the card.
_LONGEST_BATCHED_SUM = 1024


def fixed_bytes(window: Window, dtype: DType) -> int:
    """The scratch memory that is no part of the workspace: the filters' copy, or the sums of their gradient."""
    return window.groups * window.filters * pitch_of(window.depth) * sum_type(dtype).itemsize + SLACK_BYTES


def bytes_per_output(window: Window, dtype: DType) -> int:
    """For one position of one group: its patch, and its value for each filter."""
    return (window.depth + window.filters) * sum_type(dtype).itemsize


def forward(blas: DeviceBlas, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending) -> None:
    filters, space = _filter_matrices(blas, w, window)
    if _multiplied_in_place(blas, filters, x, out, window, ending, space):
        return
    for tile in _output_tiles(blas, window, x.dtype):
        (images, axes), index = tile.reads(window), tile.at(window.filters)
        patches, rest = _take(space, tile, window.depth, x.dtype)
        products, _ = _take(rest, tile, window.filters, sum_type(x.dtype))
        blas.launch(PATCHES, sliced(x, images), tuple(axes), patches)
        product(blas, sliced(filters, [tile.groups]), _by_group(patches, tile), _by_group(products, tile))
        blas.launch(FINISH, _as_images(products, tile), sliced(out, index), ending.at(index))


def backward_data(blas: DeviceBlas, dy: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window) -> None:
    """Each tile of `out` is summed whole, so outputs that read two tiles are multiplied twice."""
    filters, space = _filter_matrices(blas, w, window)
    if _multiplied_in_place(blas, filters.mT, dy, out, window, Ending(), space):
        return
    for tile in map(Tile.of, _input_boxes(window, dy.dtype, blas.scratch.nbytes)):
        (readers, axes), patches = tile.readers(window), None
        if all(readers.shape):
            gradients, rest = _packed(blas, space, dy, readers, window)
            patches, _ = _take(rest, readers, window.depth, sum_type(dy.dtype))
            product(blas, sliced(filters, [tile.groups]).mT, gradients, _by_group(patches, tile))
        blas.launch(ADD_PATCHES, patches, axes, sliced(out, tile.at(window.channels)))


def backward_filter(blas: DeviceBlas, x: DeviceArray, dy: DeviceArray, out: DeviceArray, window: Window) -> None:
    sums, space = Space.of(blas.scratch).take(out.shape[0], window.depth, sum_type(x.dtype))
    for tile in _output_tiles(blas, window, x.dtype):
        images, axes = tile.reads(window)
        gradients, rest = _packed(blas, space, dy, tile, window)
        patches, _ = _take(rest, tile, window.depth, x.dtype)
        blas.launch(PATCHES, sliced(x, images), tuple(axes), patches)
        total = sliced(split(sums, 0, (window.groups, window.filters)), [tile.groups])
        later = any(part.start for part in (tile.batch, *tile.places))
        long = window.filters > 1 and patches.shape[1] > _LONGEST_BATCHED_SUM * tile.group_count
        for groups in Boxes((tile.group_count,), 1 if long else tile.group_count):
            product(blas.adding(later), *[sliced(a, groups) for a in (gradients, _by_group(patches, tile).mT, total)])
    earlier_stripes = Ending(Epilogue(terms=("residual",)), (out,)) if blas.add else Ending()
    blas.launch(FINISH, split(sums, 1, out.shape[1:]), out, earlier_stripes)


def fits_one_input(window: Window, dtype: DType, scratch_bytes: int) -> bool:
    """Whether `backward_data` has room for the patches of all the outputs that read one entry."""
    return _readers(window, [1] * (2 + len(window.axes))) <= _room(window, dtype, scratch_bytes)


def _room(window: Window, dtype: DType, scratch_bytes: int) -> int:
    """In positions, the padding of rows included."""
    return (scratch_bytes - fixed_bytes(window, dtype)) // bytes_per_output(window, dtype)


def _output_tiles(blas: DeviceBlas, window: Window, dtype: DType) -> "map[Tile]":
    most = entries_within(_room(window, dtype, blas.scratch.nbytes), window.batch * math.prod(window.outputs))
    return map(Tile.of, Boxes((window.groups, window.batch, *window.outputs), most))


def _input_boxes(window: Window, dtype: DType, scratch_bytes: int) -> Boxes:
    shape, room = (window.groups, window.batch, *window.sizes), _room(window, dtype, scratch_bytes)
    boxes = Boxes(shape, math.prod(shape))
    while (needed := _readers(window, boxes.steps)) > room and (most := math.prod(boxes.steps)) > 1:
        boxes = Boxes(shape, min(most * room // needed, most * 9 // 10))
    return boxes


def _readers(window: Window, box: list[int]) -> int:
    """The most positions of y that read a box of x, with the padding of their rows."""
    groups, images, *sizes = box
    counts = [
        min(axis.outputs, (size - 1 + (axis.taps - 1) * axis.dilation) // axis.stride + 1)
        for axis, size in zip(window.axes, sizes, strict=True)
    ]
    return groups * pitch_of(images * math.prod(counts))


def _filter_matrices(blas: DeviceBlas, w: DeviceArray, window: Window) -> tuple[DeviceArray, Space]:
    """As (group, filter, channel and tap), and the scratch memory that is left."""
    copy, space = Space.of(blas.scratch).take(w.shape[0], window.depth, w.dtype)
    matrix = merged(w, 1, w.ndim)
    if matrix is None or matrix.strides != copy.strides:
        blas.routines.convert(w, split(copy, 1, w.shape[1:]))
        matrix = copy
    return split(matrix, 0, (window.groups, window.filters)), space


def _multiplied_in_place(
    blas: DeviceBlas,
    filters: DeviceArray,
    x: DeviceArray,
    out: DeviceArray,
    window: Window,
    ending: Ending,
    space: Space,
) -> bool:
    """False if the images need patches after all."""
    if not window.is_pointwise or math.prod(window.sizes) < _LEAST_POINTWISE_IMAGE or space.nbytes < 2 * SLACK_BYTES:
        return False
    arrays = (x, out, *ending.arrays)
    flat = [matrix for array in arrays if (matrix := merged(array, 2, array.ndim))]
    stacks = [split(array, 1, (window.groups, array.shape[1] // window.groups)) for array in flat]
    if len(stacks) < len(arrays) or not (suits_blas(stacks[0]) and suits_blas(stacks[1])):
        return False
    finished_product(blas, filters, stacks[0], stacks[1], Ending(ending.epilogue, tuple(stacks[2:])), space)
    return True


def _packed(blas: DeviceBlas, space: Space, dy: DeviceArray, tile: Tile, window: Window) -> tuple[DeviceArray, Space]:
    """A tile of `dy` as (group, filter, position)."""
    rows, rest = _take(space, tile, window.filters, dy.dtype)
    blas.routines.convert(sliced(dy, tile.at(window.filters)), _as_images(rows, tile))
    return _by_group(rows, tile), rest


def _take(space: Space, tile: Tile, rows_per_group: int, dtype: DType) -> tuple[DeviceArray, Space]:
    return space.take(tile.group_count * rows_per_group, math.prod(tile.shape), dtype)


def _by_group(rows: DeviceArray, tile: Tile) -> DeviceArray:
    return split(rows, 0, (tile.group_count, rows.shape[0] // tile.group_count))


def _as_images(rows: DeviceArray, tile: Tile) -> DeviceArray:
    return swapped(split(rows, 1, tile.shape))
