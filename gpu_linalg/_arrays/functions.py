"""Calling one of NumPy's functions on Arrays: which have a version that stays with the rows, and which write."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._arrays import reductions, reshaping, rowwise
from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.on_host import arrays_in, run_on_host
from gpu_linalg._arrays.writing import put_result
from gpu_linalg._signals import reraise_if_from_handler

_Function = Callable[..., Any]

_OWN: dict[_Function, _Function] = {
    np.sum: reductions.total,
    np.mean: reductions.mean,
    np.min: reductions.least,
    np.amin: reductions.least,
    np.max: reductions.greatest,
    np.amax: reductions.greatest,
    np.any: reductions.any_true,
    np.all: reductions.all_true,
    np.var: reductions.variance,
    np.std: reductions.deviation,
    np.average: reductions.average,
    np.count_nonzero: reductions.count_nonzero,
    np.linalg.norm: reductions.norm,
    np.where: rowwise.where,
    np.clip: rowwise.clip,
    np.dot: rowwise.dot,
    np.astype: rowwise.astype,
    np.copy: rowwise.copy,
    np.copyto: rowwise.copyto,
    np.full_like: rowwise.full_like,
    np.zeros_like: rowwise.zeros_like,
    np.empty_like: rowwise.zeros_like,
    np.ones_like: rowwise.ones_like,
    np.nan_to_num: rowwise.nan_to_num,
    np.isclose: rowwise.isclose,
    np.allclose: rowwise.allclose,
    np.array_equal: rowwise.array_equal,
    np.reshape: reshaping.reshape,
    np.ravel: reshaping.ravel,
    np.squeeze: reshaping.squeeze,
    np.expand_dims: reshaping.expand_dims,
    np.atleast_1d: reshaping.atleast_1d,
    np.atleast_2d: reshaping.atleast_2d,
    np.transpose: reshaping.transpose,
    np.real: reshaping.real,
}
# These look at no value.
_DESCRIBING = frozenset(
    {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type}
    | {np.shares_memory, np.may_share_memory}
)
_WRITING_TO_FIRST = frozenset({np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal})
# On the host, these give a row for each row of their arguments.
_ROW_FOR_ROW = frozenset(
    {np.where, np.clip, np.astype, np.copy, np.nan_to_num, np.isclose, np.round, np.around, np.fix, np.sinc, np.i0}
    | {np.full_like, np.zeros_like, np.empty_like, np.ones_like, np.angle, np.isposinf, np.isneginf, np.isreal}
    | {np.iscomplex, np.isin, np.digitize, np.interp, np.select, np.choose, np.piecewise, np.polyval, np.vander}
    | {np.cumsum, np.cumprod, np.nancumsum, np.nancumprod, np.column_stack, np.outer}
)


class _Parameters(NamedTuple):
    positional: tuple[str, ...]
    defaults: dict[str, Any]

    def argument(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = dict(zip(self.positional, args, strict=False))
        return given.get(name, kwargs.get(name, self.defaults.get(name)))


def apply_function(function: _Function, types: Collection[type], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    own = _OWN.get(function)
    if own and (len(types) == 1 or all(kind is np.ndarray or issubclass(kind, ArrayBase) for kind in types)):
        result = _call_own(own, args, kwargs)
        if result is not NotImplemented:
            return result
    if function in _DESCRIBING:
        return _undispatched(function)(*[x._host_view() if isinstance(x, ArrayBase) else x for x in args], **kwargs)
    # An Array inside an unknown container would bring the call back here.
    found = next(arrays_in([*args, *kwargs.values()]), None) is not None
    written, keeps_rows = _written(function, args, kwargs), _keeps_rows(function, args, kwargs)
    return run_on_host(function if found else _undispatched(function), args, kwargs, written, keeps_rows)


def _call_own(own: _Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless our version has a parameter for each argument."""
    parameters, out = _parameters_of(own), None
    if kwargs:
        # SciPy and NumPy pass defaults on by name.
        kwargs = {name: value for name, value in kwargs.items() if value is not None or name in parameters.defaults}
        out = kwargs.pop("out", None)
        if not kwargs.keys() <= parameters.defaults.keys() or not (out is None or isinstance(out, ArrayBase)):
            return NotImplemented
    if not 0 < len(args) <= len(parameters.positional):
        return NotImplemented
    result = own(*args, **kwargs)
    if out is None or result is NotImplemented:
        return result
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        return NotImplemented
    put_result(out, result)
    return out


def _written(function: _Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[int | str]:
    parameters = _parameters_of(function)
    written: list[int | str] = ["out"]
    if "out" in parameters.positional:
        written.append(parameters.positional.index("out"))
    in_place = function is np.nan_to_num and not parameters.argument("copy", args, kwargs)
    if in_place or function in _WRITING_TO_FIRST or parameters.argument("overwrite_input", args, kwargs):
        written += [0, *parameters.positional[:1]]
    return written


def _keeps_rows(function: _Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a result as long as an Array among the arguments has that Array's rows."""
    if function in _ROW_FOR_ROW:
        return True
    first, parameters = next(arrays_in(args[:1]), None), _parameters_of(function)
    if first is None:
        return False
    if function is np.hstack:
        return first.ndim > 1
    axis = parameters.argument("axis", args, kwargs)
    return axis in (1, -1) if function is np.stack else reductions.spares_rows(first, axis)


@functools.cache
def _parameters_of(function: _Function) -> _Parameters:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError as error:  # some of NumPy's functions in C have no signature
        reraise_if_from_handler(error)
        return _Parameters((), {})
    positional = tuple([each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD])
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return _Parameters(positional, {each.name: each.default for each in named})


def _undispatched(function: _Function) -> _Function:
    return getattr(function, "_implementation", function)
