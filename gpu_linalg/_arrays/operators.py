"""An Array's operators. The first lines of each are what a small array pays on top of the operation's entry."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.on_host import run_on_host
from gpu_linalg._arrays.ufuncs import apply_ufunc, is_plain, plain_operands, write_result
from gpu_linalg._ops.map import elementwise, knows
from gpu_linalg._ops.matmul import matmul

_Binary = Callable[[Any, Any], Any]


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: elementwise(ufunc, self)


def _binary(ufunc: np.ufunc, on_host: _Binary) -> _Binary:
    known = knows(ufunc)

    def forward(self: ArrayBase, other: Any) -> Any:
        if known and is_plain(other):
            return elementwise(ufunc, self, other)
        return _with_other(ufunc, on_host, self, other, other)

    return forward


def _arithmetic(ufunc: np.ufunc, on_host: _Binary) -> tuple[_Binary, _Binary, _Binary]:
    """The operator, its reflection and its in-place form."""
    known = knows(ufunc)

    def reflected(self: ArrayBase, other: Any) -> Any:
        if known and is_plain(other):
            return elementwise(ufunc, other, self)
        return _with_other(ufunc, on_host, other, self, other)

    def in_place(self: ArrayBase, other: Any) -> Any:
        if known and is_plain(other):
            return write_result(ufunc, (self, other), self)
        return apply_ufunc(ufunc, "__call__", (self, other), {"out": (self,)})

    return _binary(ufunc, on_host), reflected, in_place


def _with_other(ufunc: np.ufunc, on_host: _Binary, left: Any, right: Any, other: Any) -> Any:
    """A Series, a masked array or a sparse matrix gives what it gives with an ndarray."""
    if operands := plain_operands((left, right)):
        return apply_ufunc(ufunc, "__call__", operands, {})
    if getattr(type(other), "__array_ufunc__", ...) is None:
        return NotImplemented
    return run_on_host(on_host, (left, right), {}, keeps_rows=np.ndim(other) == 0)


def _stands_for_power(base: ArrayBase, exponent: Any) -> np.ufunc | None:
    """The cheaper function that an ndarray's `**` calls, with its own types and special values."""
    if type(exponent) is int and exponent == 2:
        return np.square
    if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc":
        return np.sqrt
    return np.reciprocal if type(exponent) is int and exponent == -1 and base.dtype.kind in "fc" else None


class Operators(ArrayBase):
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        if not options and method == "__call__" and knows(ufunc) and (len(inputs) == 1 or all(map(is_plain, inputs))):
            return elementwise(ufunc, *inputs)
        return apply_ufunc(ufunc, method, inputs, options)

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    __eq__ = _binary(np.equal, operator.eq)
    __ne__ = _binary(np.not_equal, operator.ne)
    __lt__ = _binary(np.less, operator.lt)
    __le__ = _binary(np.less_equal, operator.le)
    __gt__ = _binary(np.greater, operator.gt)
    __ge__ = _binary(np.greater_equal, operator.ge)

    __add__, __radd__, __iadd__ = _arithmetic(np.add, operator.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract, operator.sub)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide, operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide, operator.floordiv)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder, operator.mod)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and, operator.and_)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or, operator.or_)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor, operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift, operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift, operator.rshift)
    _power, __rpow__, _power_in_place = _arithmetic(np.power, operator.pow)

    def __pow__(self, exponent: Any) -> Any:
        cheaper = _stands_for_power(self, exponent)
        return elementwise(cheaper, self) if cheaper else self._power(exponent)

    def __ipow__(self, exponent: Any) -> Any:
        cheaper = _stands_for_power(self, exponent)
        return write_result(cheaper, (self,), self) if cheaper else self._power_in_place(exponent)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)

    def __imatmul__(self, other: Any) -> Any:
        return write_result(np.matmul, (self, other), self)
