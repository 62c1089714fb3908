"""The entry of every public operation: find the call's plan by its arguments, and replay it if that can be done."""

from collections.abc import Hashable, Mapping, Sequence
from contextvars import copy_context
from time import perf_counter
from typing import Any

from numpy import ndarray

from gpu_linalg._memory.fleet import IN_FORCE
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.libraries import is_scipy_sparse
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._plan.op import Op
from gpu_linalg._run.device_replay import GaveUp
from gpu_linalg._run.host_route import QUIET
from gpu_linalg._run.path import Repeatable, run
from gpu_linalg._run.recording import emit_failure
from gpu_linalg._run.row_results import RowResult
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.policy import get_policy

_LITERALS = frozenset({type(None), bool, int, float, str})
# The positions at which even a number is an operand.
_FACTORS = (0, 1)


def dispatch(
    op: Op,
    operands: tuple[Any, ...],
    options: tuple[Any, ...],
    out: Any,
    arguments: tuple[tuple[Any, ...], Mapping[str, Any]] | None = None,
) -> Any:
    """`operands` and `options` are the function's positional arguments, unless `arguments` says what to bind.

    A missing operand is None, and options that are equal, as 1 and True are, have to mean the same. This
    is most of a tiny call's overhead, so it is written for speed.
    """
    began = perf_counter()
    key: Hashable = (op, options) if options else op
    arrays: Sequence[Any] = operands
    for operand in operands:  # what `_key_of` gives for NumPy arrays, without the call and the list
        if type(operand) is not ndarray or out is not None:
            key = _key_of(op, operands, options, out, arrays := [])
            break
        key = (key, operand.shape, operand.strides, operand.dtype)
    faults: tuple[str, ...] = ()
    try:
        plan = IN_FORCE[-1].plans[key]
    except KeyError:
        pass
    except TypeError:  # an option that cannot be hashed
        key = None
    else:
        replay = plan.replay
        if (
            replay is not None
            and (policy := plan.policy) is get_policy()
            and (plan.lasting or plan.conditions.hold_for_route())
        ):
            again, emitter = replay
            try:
                if plan.shares:
                    result = copy_context().run(again, arrays, out)
                else:
                    result = QUIET.copy().run(again, *arrays) if out is None else QUIET.copy().run(again, out, *arrays)
            except GaveUp as cause:
                faults = cause.args
            except ValueError as error:  # bad values: the full path words the error, and records it
                reraise_if_from_handler(error)
            except BaseException as error:
                emit_failure(emitter.record, policy, error, perf_counter() - began)
                raise
            else:
                emitter.emit(perf_counter() - began)
                return result
        elif type(plan) is RowResult:
            return dispatch(op, operands, options, plan.beside(arrays[plan.position]), arguments)
    args, kwargs = arguments or (operands + options, {})
    repeatable = None if key is None or op.reads_values else _repeatable(op, operands, options, out, arrays)
    return run(op, args, kwargs if out is None else {**kwargs, "out": out}, repeatable=repeatable, faults=faults)


def dispatch_named(op: Op, args: tuple[Any, ...], options: dict[str, Any], out: Any) -> Any:
    """For a function with keywords, whose arrays come in the order of the bound call's operands."""
    arrays: list[Any] = []
    literals: list[Any] = []
    for name, value in (*enumerate(args), *options.items()):
        takes_array = name < op.operands if isinstance(name, int) else name not in op.settings
        if takes_array and isinstance(value, ndarray | Handle):
            arrays.append(value)
            literals.append(...)
        elif name not in _FACTORS and _is_literal(value) and not (takes_array and type(value) is tuple):
            literals.append(value)
        else:
            return run(op, args, {**options, "out": out})
    # As text, since here 1, 1.0 and True do not mean the same.
    return dispatch(op, tuple(arrays), (repr(literals),), out, (args, options))


def _key_of(op: Op, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, arrays: list[Any]) -> Hashable:
    """None if an argument has to be converted. The operands that are there are appended to `arrays`."""
    key: Hashable = (op, options) if options else op
    for operand in operands:
        if type(operand) is ndarray:
            key = (key, operand.shape, operand.strides, operand.dtype)
        elif operand is None:
            key = (key,)
            continue
        elif isinstance(operand, Handle):
            key = (key, operand._store.signature, operand._transposed, operand._view, operand._keeps_rows)
        elif isinstance(operand, Blocks):
            key = (key, operand._key(), operand._transposed)
            arrays += operand._parts
            continue
        elif is_scipy_sparse(operand):
            key = (key, Sparse(operand).signature)
        else:
            return None
        arrays.append(operand)
    if out is None:
        return key
    if type(out) is ndarray:
        return "out", key, out.shape, out.strides, out.dtype
    if not isinstance(out, Handle):
        return None
    for array in arrays:
        if isinstance(array, Handle) and out._store.overlaps(array._store):
            key = ("overlapped", key)
    return "out", key, out._store.signature, out._transposed, out._view


def _repeatable(
    op: Op, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, arrays: Sequence[Any]
) -> Repeatable:
    return Repeatable(lambda: _key_of(op, operands, options, out, []), arrays)


def _is_literal(value: object) -> bool:
    return all(map(_is_literal, value)) if type(value) is tuple else type(value) in _LITERALS
