"""The function `elementwise`, its binding and its probes."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpu_linalg._backends.device.array import DType, is_column_major
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.reading import as_out
from gpu_linalg._ops.entries import as_dense
from gpu_linalg._ops.map.device import routine_for
from gpu_linalg._ops.map.functions import Cast, Function, flops_of, name_of
from gpu_linalg._ops.map.kernel import Mapped
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import UNIT_AXIS, Geometry
from gpu_linalg._plan.op import Op, Probe, register
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.host_route import QUIET

# Whether each is weak, that is, takes the type of the array beside it.
_SCALARS: dict[type, bool] = {
    **dict.fromkeys((int, float, complex), True),
    **dict.fromkeys((bool, *[np.dtype(code).type for code in "?bhilqBHILQefdFD"]), False),
}


def elementwise(function: Function, *operands: Any, out: Any = None) -> Any:
    """Apply a ufunc of one result, `np.where`, `np.clip` or a `Cast`, by NumPy's broadcasting and promotion."""
    weak: tuple[int, ...] = ()
    for position, operand in enumerate(operands):
        if type(operand) in _SCALARS:  # as an array, so that another value finds the same plan
            operands = (*operands[:position], np.array(operand), *operands[position + 1 :])
            if _SCALARS[type(operand)]:
                weak += (position,)
    return dispatch(MAP, operands, (function, weak), out, (operands, {"function": function, "weak": weak}))


def _bind(*given: Any, function: Function, weak: tuple[int, ...] = (), out: Any = None) -> Call:
    _require_elementwise(function, len(given))
    name = name_of(function)
    operands = tuple([Dense(x) if at in weak else as_dense(x, f"operand {at + 1}", name) for at, x in enumerate(given)])
    shapes = tuple([operand.shape for operand in operands])
    shape = _result_shape(shapes, out)
    # NumPy itself says what the type is, or why there is none.
    samples = [x.array.item() if at in weak else np.empty(0, x.dtype) for at, x in enumerate(operands)]
    dtype = np.asarray(QUIET.copy().run(function, *samples)).dtype
    if dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"{name} gives entries of type {dtype}, which are not numbers")
    target, entries = as_out(out, shape, dtype), math.prod(shape)
    routine, types = routine_for(function, operands, samples, dtype, target)
    return Call(
        op="map",
        operands=operands,
        shapes=shapes,
        geometry=_geometry(shapes, shape, (*types, dtype)),
        results=(Result(dtype, _order(operands, shape)),),
        flops=entries * flops_of(function),
        kernel=Mapped(function, weak, routine, entries),
        out=target,
    )


def _require_elementwise(function: Function, count: int) -> None:
    if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None:
        expected = function.nin
    elif isinstance(function, Cast):
        expected = 1
    elif function is np.where or function is np.clip:
        expected = 3
    else:
        raise TypeError(f"{function!r} does not give one result for each entry")
    if count != expected:
        raise TypeError(f"{name_of(function)} takes {expected} operands, not {count}")


def _result_shape(shapes: Sequence[Shape], out: Any) -> Shape:
    """As in NumPy, the operands broadcast to a larger `out`."""
    if isinstance(out, Handle | np.ndarray):
        shapes = (*shapes, (out._host_view() if isinstance(out, Handle) else out).shape)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join([str(shape).replace(" ", "") for shape in shapes])
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def _geometry(shapes: Sequence[Shape], shape: Shape, types: tuple[DType, ...]) -> Geometry:
    extents, axes = (1, *shape), tuple(range(1, 1 + len(shape)))
    operands = [
        tuple([axis if size == extents[axis] else UNIT_AXIS for axis, size in enumerate(own, len(extents) - len(own))])
        for own in shapes
    ]
    splittable = tuple([axis for axis in axes if extents[axis] > 1])
    return Geometry(extents, tuple(operands), (axes,), splittable, batch=1, narrowest=1, types=types)


def _order(operands: Sequence[Dense], shape: Shape) -> Literal["C", "F"]:
    """F if every operand that has an order has that one."""
    matrices = [x.array for x in operands if x.ndim == 2 and min(x.shape) > 1 and all(x.array.strides)]
    return "F" if len(shape) == 2 and matrices and all(map(is_column_major, matrices)) else "C"


def _mapped(*operands: Any, function: Function, out: Any = None) -> Any:
    """With the operands first, as a probe calls it."""
    return elementwise(function, *operands, out=out)


def mapping_probe(function: np.ufunc) -> Probe:
    options = (("function", function),)
    return Probe(function.__name__, _mapped, lambda n: ((n,),) * function.nin, options=options, secondary=True)


_PROBES = (mapping_probe(np.exp), mapping_probe(np.add))
MAP = register(_mapped, Op("map", _bind, operands=3, public=False, probes=_PROBES))
