"""Running any of NumPy's functions, or a method, on the host values of Arrays.

An Array that is only read is passed as a read-only copy, so a write that is not foreseen here raises and is not lost.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._operands.protocol import Array as HostArray


def run_on_host(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    written: Collection[int | str] = (),
    keeps_rows: bool = False,
) -> Any:
    """`written` has the positions and names of arguments that it writes to. With `keeps_rows`, results are Arrays."""
    arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    sources = {id(a): a for key, value in arguments.items() if key not in written for a in arrays_in(value)}
    targets = {id(a): a for key in written for a in arrays_in(arguments.get(key))}
    read = {key: read_only_values(array) for key, array in sources.items()}
    with ExitStack() as stack:
        writable = {key: stack.enter_context(array._written_on_host()) for key, array in targets.items()}
        passed = {key: _replaced(value, writable if key in written else read) for key, value in arguments.items()}
        result = function(*[passed.pop(position) for position in range(len(args))], **passed)

    originals = {id(writable[key]): array for key, array in targets.items()}
    outs = [each for key in written for each in _members(arguments.get(key))]
    owners = [array for array in sources.values() if keeps_rows and array._rows_first]

    def restored(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        owner = next((array for array in owners if _is_new_result(value, len(array))), None)
        return value if owner is None or any(value is out for out in outs) else owner._holding(value)

    return tuple(map(restored, result)) if type(result) is tuple else restored(result)


def read_only_values(array: ArrayBase) -> HostArray:
    """Leaves an `asarray` record."""
    values = array._handed_to_host()
    values.flags.writeable = False
    return values


def arrays_in(value: object) -> Iterator[ArrayBase]:
    if isinstance(value, ArrayBase):
        yield value
    elif isinstance(value, list | tuple | deque):
        for member in value:
            yield from arrays_in(member)


def _is_new_result(value: Any, rows: int) -> bool:
    """One that is read-only is a view of an argument, and stays so: a write to it would not reach that."""
    is_numbers = type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS
    return is_numbers and value.shape[:1] == (rows,) and value.flags.writeable


def _members(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def _replaced(value: Any, values: Mapping[int, HostArray]) -> Any:
    if isinstance(value, ArrayBase):
        return values[id(value)]
    if next(arrays_in(value), None) is None:
        return value
    members = [_replaced(member, values) for member in value]
    return tuple(members) if isinstance(value, tuple) else members
