"""A result whose first axis is the rows of an `Array` is an `Array`: the call gets one from the pool as its `out`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from gpu_linalg._backends.device.array import DType
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.shares import row_axis


@dataclass(frozen=True, slots=True)
class RowResult:
    """It is kept in a plan's place, since the plan is that of the call with its `out`."""

    position: int  # of the operand whose rows it has
    shape: Shape
    dtype: DType
    column_major: bool

    replay: ClassVar[None] = None

    def beside(self, array: Any) -> Any:
        return array._beside(self.shape, self.dtype, self.column_major)


def row_result_of(call: Call) -> RowResult | None:
    """Of several such operands the one counts that is on the devices, and then the widest."""
    geometry = call.geometry
    if call.out is not None or not geometry.result:
        return None
    shape, found = geometry.result_shape, []
    for position, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
        shares_axis = operand.keeper is not None and axes and row_axis(operand, axes) == geometry.result[0]
        if shares_axis and operand.store and operand.shape[-1 if operand.transposed else 0] == shape[0]:
            found.append((bool(operand.store.shards), operand.size, -position))
    if not found:
        return None
    return RowResult(-max(found)[2], shape, call.dtype, call.results[0].order == "F" and len(shape) > 1)


def with_row_result(call: Call, result: RowResult) -> tuple[Call, Any]:
    """The call into a new array, and that array."""
    out = result.beside(call.operands[result.position].keeper)
    return call._replace(out=out._operand()), out
