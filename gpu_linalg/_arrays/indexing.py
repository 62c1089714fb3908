"""Reading and writing an Array by index."""

from typing import Any, cast

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.on_host import run_on_host
from gpu_linalg._arrays.writing import converted, fits, put_where
from gpu_linalg._operands.protocol import Array as HostArray
from gpu_linalg._ops.map import taken, taken_columns

_Index = tuple[Any, ...]


def read(a: ArrayBase, index: Any) -> Any:
    index = index if type(index) is tuple else (index,)
    if all(map(_is_basic, index)):
        result = _basic(a, index)
    elif a._rows_first:
        result = _picked(a, index)
    else:
        result = None
    if result is not None:
        return result
    keeps_rows = a.ndim == 2 and isinstance(index[0], slice)
    return run_on_host(np.ndarray.__getitem__, (a, index), {}, keeps_rows=keeps_rows)


def write(a: ArrayBase, index: Any, values: Any) -> None:
    a._writable_store()
    index = index if type(index) is tuple else (index,)
    target, mask = None, True
    if all(map(_is_basic, index)):
        target = a._viewed(index)
        if target is not None and target._is_same_view(values):  # the end of `a[index] += b`
            return
    elif a._rows_first and _is_mask_of(a, index[0]) and all(map(_is_basic, index[1:])):
        mask, *rest = index
        masked = cast(ArrayBase, a._viewed((*[slice(None)] * mask.ndim, *rest)))
        if np.ndim(values) <= (others := masked.ndim - mask.ndim):
            target, mask = masked, mask[(..., *[None] * others)]
    if target is not None:
        values = converted(values, a.dtype)
        if fits(values.shape, target.shape):
            put_where(target, mask, values)
            return
    run_on_host(np.ndarray.__setitem__, (a, index, values), {}, written=(0,))


def _is_basic(part: object) -> bool:
    return part is None or part is ... or (isinstance(part, slice | int | np.integer) and type(part) is not bool)


def _is_mask_of(a: ArrayBase, part: Any) -> bool:
    is_mask = (isinstance(part, ArrayBase) or type(part) is np.ndarray) and part.dtype == bool
    return is_mask and part.ndim > 0 and part.shape == a.shape[: part.ndim]


def _basic(a: ArrayBase, index: _Index) -> Any:
    """A view, or else an entry or part of a row. That is a copy, and read-only so that no write to it is lost."""
    if len(index) == 1 and type(index[0]) is int and a.ndim == 1 and not a._store.bytes_to_fetch():
        return a._current_values()[index]
    if (view := a._viewed(index)) is not None:
        return view
    if (row := a._one_row(index)) is None:
        return None
    values = row._few_values()
    values.flags.writeable = False
    return values[0, ...] if ... in index else values[0]


def _picked(a: ArrayBase, index: _Index) -> Any:
    """Rows or columns by a mask or by their numbers. None for any other advanced index."""
    first, *rest = index
    if a.ndim == 2 and len(rest) == 1 and (first is ... or isinstance(first, slice)):
        columns = _positions(rest[0], a.shape[1], axis=1)
        return None if columns is None else taken_columns(a._viewed((first, slice(None))), columns)
    if _is_basic(first) or not all(map(_is_basic, rest)):
        return None
    if (rows := _positions(first, len(a), axis=0)) is None:
        return None
    source = cast(ArrayBase, a._viewed((slice(None), *rest)))
    return taken(source, rows, out=a._with_other_rows((len(rows), *source.shape[1:])))


def _positions(part: Any, length: int, axis: int) -> HostArray | None:
    """The numbers, from 0, that a vector picks. None if it is no vector of integers or booleans."""
    values = part._current_values() if isinstance(part, ArrayBase) else np.asarray(part)
    if isinstance(part, list) and not part:
        values = values.astype(np.int64)
    if values.ndim != 1 or values.dtype.kind not in "biu":
        return None
    if values.dtype == bool:
        if len(values) != length:
            raise IndexError(f"boolean index of length {len(values)} did not match axis {axis} with size {length}")
        return np.flatnonzero(values).astype(np.int64, copy=False)
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, -1)
    if most >= length or least < -length:
        raise IndexError(
            f"index {most if most >= length else least} is out of bounds for axis {axis} with size {length}"
        )
    positions = values.astype(np.int64)
    return positions % length if least < 0 else positions
