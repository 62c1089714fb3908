"""The entry of a function with keywords: a call that was planned before is not planned again."""

from typing import Any

from numpy import ndarray

from gpu_linalg._operands.handle import Handle
from gpu_linalg._plan.op import Op
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import run
from gpu_linalg._run.replay import is_literal, run_into_resident

# The positions at which even a number is an operand.
_FACTORS = (0, 1)


def run_call(operation: Op, args: tuple[Any, ...], options: dict[str, Any], out: Any) -> Any:
    """The arrays come in the order of the bound call's operands."""
    if isinstance(out, Handle):
        return run_into_resident(operation, args, out, **options)
    if (parts := _arrays_and_literals(operation, args, options)) is None:
        return run(operation, args, options | {"out": out}).result
    bound = Op(operation.logged_as, lambda *_, out=None: operation.bind(*args, **options, out=out), operation.operands)
    return dispatch(bound, *parts, out)


def _arrays_and_literals(
    operation: Op, args: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], tuple[str]] | None:
    """Each argument if it is an operand, else None; and the others as text, since 1, 1.0 and True are equal."""
    arrays: list[Any] = []
    literals: list[Any] = []
    for name, value in (*enumerate(args), *options.items()):
        takes_array = name < operation.operands if isinstance(name, int) else name not in operation.settings
        if takes_array and isinstance(value, ndarray | Handle):
            arrays.append(value)
            literals.append(...)
        elif name not in _FACTORS and is_literal(value) and not (takes_array and type(value) is tuple):
            arrays.append(None)
            literals.append(value)
        else:
            return None
    return tuple(arrays), (repr(literals),)
