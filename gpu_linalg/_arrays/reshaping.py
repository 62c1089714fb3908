"""Changes of shape that are views of an Array. Each gives NotImplemented for a case that is left to the host."""

from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._operands.protocol import Array as HostArray
from gpu_linalg._operands.protocol import Shape


def reshape(a: ArrayBase, /, shape: Any) -> Any:
    return _with_shape(a, _stand_in(a).reshape(shape).shape)


def ravel(a: ArrayBase) -> Any:
    return reshape(a, -1)


def squeeze(a: ArrayBase, axis: Any = None) -> Any:
    return _with_shape(a, _stand_in(a).squeeze(axis).shape)


def expand_dims(a: ArrayBase, axis: Any) -> Any:
    return _with_shape(a, np.expand_dims(_stand_in(a), axis).shape)


def atleast_1d(a: ArrayBase, /) -> Any:
    return a if a.ndim else NotImplemented


def atleast_2d(a: ArrayBase, /) -> Any:
    return _with_shape(a, np.atleast_2d(_stand_in(a)).shape)


def transpose(a: ArrayBase, axes: Any = None) -> Any:
    return a.T if axes is None or tuple(axes) == tuple(reversed(range(a.ndim))) else NotImplemented


def real(val: ArrayBase) -> Any:
    return NotImplemented if val.dtype.kind == "c" else val


def _stand_in(a: ArrayBase) -> HostArray:
    """It has the shape, and no memory."""
    return np.broadcast_to(False, a.shape)


def _with_shape(a: ArrayBase, shape: Shape) -> Any:
    """A view, if the shapes differ only in axes of length 1."""
    old, new = list(a.shape), list(shape)
    index: list[slice | int | None] = []
    while old or new:
        if old[:1] == new[:1]:
            index.append(slice(None))
            del old[0], new[0]
        elif old[:1] == [1]:
            index.append(0)
            del old[0]
        elif new[:1] == [1]:
            index.append(None)
            del new[0]
        else:
            return NotImplemented
    view = a._viewed(tuple(index))
    return NotImplemented if view is None else view
