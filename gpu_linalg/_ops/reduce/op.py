"""The function `reduced`, its binding and its probes."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from gpu_linalg._backends.device.array import is_column_major
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._operands.reading import as_out
from gpu_linalg._ops.entries import as_dense, type_read
from gpu_linalg._ops.reduce.device import suits_devices
from gpu_linalg._ops.reduce.kernel import Reducing
from gpu_linalg._ops.reduce.reduction import JOINS, reduction_of
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import UNIT_AXIS, Geometry
from gpu_linalg._plan.op import Op, Probe, register, rows
from gpu_linalg._run.entry import dispatch

Axis = int | tuple[int, ...] | None


def reduced(
    name: str, x: Any, axis: Axis = None, keepdims: bool = False, dtype: DTypeLike | None = None, *, out: Any = None
) -> Any:
    """The "sum", "min", "max", "any" or "all" along axes, as in NumPy, or the sum of the "squares" of |x|."""
    # With the axis's type, since True and 1.0 equal 1 but are no axes.
    return dispatch(REDUCE, (x,), (name, axis, keepdims, dtype, type(axis)), out)


def _bind(
    x: Any,
    name: str = "sum",
    axis: Axis = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    _: object = None,
    *,
    out: Any = None,
) -> Call:
    operand = as_dense(x, "x", name)
    if isinstance(axis, bool | list):
        raise TypeError(f"axis must be an integer or a tuple of integers, not {type(axis).__name__}")
    shape, dimensions = operand.shape, range(operand.ndim)
    axes = tuple(dimensions) if axis is None else tuple(sorted(normalize_axis_tuple(axis, operand.ndim)))
    reduction = reduction_of(name, operand.dtype, axes, bool(keepdims), dtype)
    if reduction.dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"{name}: dtype must be a type of numbers, not {reduction.dtype}")
    if name in ("min", "max") and not all(shape[each] for each in axes):
        raise ValueError(f"zero-size array to reduction operation {JOINS[name].__name__} which has no identity")
    result = tuple([UNIT_AXIS if each in axes else 1 + each for each in dimensions if keepdims or each not in axes])
    geometry = Geometry(
        extents=(1, *shape),
        operands=(tuple([1 + each for each in dimensions]),),
        results=(result,),
        splittable=tuple([1 + each for each in dimensions if shape[each] > 1]),
        batch=1,
        narrowest=1,
        # A sum over the rows grows stripe by stripe, and is rounded only at the end.
        types=(type_read(operand), reduction.working if 0 in axes else reduction.dtype),
    )
    target = as_out(out, geometry.result_shape, reduction.dtype)
    by_columns = not axes and operand.ndim == 2 and is_column_major(operand.array)
    return Call(
        op="reduce",
        operands=(operand,),
        shapes=(shape,),
        geometry=geometry,
        results=(Result(reduction.dtype, "F" if by_columns else "C", reduction.joined),),
        flops=operand.size * (2 if name == "squares" else 1),
        kernel=Reducing(reduction, operand.size, suits_devices(reduction, operand, target)),
        out=target,
    )


def _summed(x: Any, *, axis: Axis = None, out: Any = None) -> Any:
    """With the operand first, as a probe calls it."""
    return reduced("sum", x, axis, out=out)


def summing_probe(columns: int, axis: Axis) -> Probe:
    name, options = f"sum of {columns} columns", (("axis", axis),)
    return Probe(name, _summed, lambda entries: ((rows(entries, columns), columns),), options=options, secondary=True)


_PROBES = (summing_probe(16, axis=None),)
REDUCE = register(_summed, Op("reduce", _bind, operands=1, public=False, probes=_PROBES))
