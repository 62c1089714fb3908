"""The methods and attributes of `numpy.ndarray`, for an Array."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._arrays import rowwise
from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.on_host import read_only_values, run_on_host
from gpu_linalg._arrays.writing import converted, put_where


def _astype(
    a: ArrayBase, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    usual = order == "K" and (casting == "unsafe" or np.empty(0, a.dtype).astype(dtype, casting=casting) is not None)
    result = rowwise.astype(a, dtype, copy=copy) if usual and casting != "same_value" else NotImplemented
    if result is NotImplemented:
        return run_on_host(np.ndarray.astype, (a, dtype, order, casting), {}, keeps_rows=True)
    return result


def _copy(a: Any, order: Any = None) -> Any:
    return np.copy(a) if order is None else np.copy(a, order)


def _clip(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    return np.clip(a, min, max, out=out, **options)


def _reshape(a: Any, *shape: Any, **options: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


def _flatten(a: Any, order: Any = "C") -> Any:
    return (np.ravel(a) if order == "C" else np.ravel(a, order)).copy()


def _fill(a: ArrayBase, value: Any) -> None:
    put_where(a, True, converted(value, a.dtype).reshape(()))


def _refuse(name: str, a: ArrayBase, *args: Any, **kwargs: Any) -> None:
    raise TypeError(f"an Array cannot {name}, which would change its memory; use it on a copy from numpy()")


def _on_host(name: str, a: ArrayBase, *args: Any, **kwargs: Any) -> Any:
    written = (0,) if name in ("sort", "partition", "put", "setfield") else ("out",)
    return run_on_host(getattr(np.ndarray, name), (a, *args), kwargs, written)


_LIKE_THE_FUNCTION = (
    "sum mean min max any all var std dot squeeze ravel prod cumsum cumprod argmin argmax argsort round take repeat"
)
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _LIKE_THE_FUNCTION.split()},
    "conj": np.conjugate,
    "conjugate": np.conjugate,
    "astype": _astype,
    "copy": _copy,
    "clip": _clip,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": _flatten,
    "fill": _fill,
    "resize": functools.partial(_refuse, "resize"),
    "setflags": functools.partial(_refuse, "setflags"),
}
_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "real": np.real,
    "mT": lambda a: a.T if a.ndim == 2 else read_only_values(a).mT,
    **{name: lambda a, name=name: getattr(a._host_view(), name) for name in ("size", "itemsize", "strides", "device")},
}


def _member(name: str) -> property:
    if name in _ATTRIBUTES:
        getter = _ATTRIBUTES[name]
    elif callable(getattr(np.ndarray, name)):
        getter = functools.partial(functools.partial, _METHODS.get(name, functools.partial(_on_host, name)))
    else:

        def getter(a: ArrayBase) -> Any:
            return getattr(read_only_values(a), name)

    return property(getter, doc=f"As `numpy.ndarray.{name}`.")


def add_members_of_ndarray(kind: type) -> None:
    """All that the installed NumPy has and `kind` lacks."""
    for name in dir(np.ndarray):
        if not name.startswith("_") and not hasattr(kind, name):
            setattr(kind, name, _member(name))
