"""Calls from resident operands into a resident `out`, queued again with no planning.

Such a call may take the device less time than planning it takes Python, and a loop makes the same one many times.
"""

import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tape
from gpu_linalg._operands.handle import Handle
from gpu_linalg._plan.op import Op
from gpu_linalg._run.path import Completed, run
from gpu_linalg.policy import get_policy

# A longer call hardly notices its planning.
_MOST_COMMANDS = 1000
_LITERALS = frozenset({type(None), bool, int, float, str})


class _Repeat(NamedTuple):
    key: list[Any]
    tape: Tape
    emit: Callable[[float], None]


# The latest call into each result.
_repeats: weakref.WeakKeyDictionary[Store, _Repeat] = weakref.WeakKeyDictionary()


def run_into_resident(operation: Op, args: tuple[Any, ...], out: Handle, **options: Any) -> Any:
    began = perf_counter()
    repeat = _repeats.get(out._store)
    arguments = (*args, *options.values(), out)
    if repeat is not None and repeat.key == _key(operation, arguments) and _queue(repeat.tape, out._store):
        repeat.emit(perf_counter() - began)
        return out
    completed = run(operation, args, {**options, "out": out})
    if (key := _key(operation, arguments)) and (repeat := _prepare(key, completed)):
        _repeats[out._store] = repeat
    return out


def _key(operation: Op, arguments: tuple[Any, ...]) -> list[Any] | None:
    """All that the plan depends on; None unless every array is up to date on one worker, and the rest are constants."""
    key = [operation, get_policy(), current_fleet(), cpu_threads()]
    for argument in arguments:
        if isinstance(argument, Handle):
            shards = argument._store.shards[:2]
            if len(shards) != 1 or shards[0].current == "host":
                return None
            key += shards[0], argument._transposed
        elif argument is None or is_literal(argument):
            key.append(repr(argument))  # 1, 1.0 and True are equal, and do not mean the same
        else:
            return None
    return key


def is_literal(value: object) -> bool:
    return all(map(is_literal, value)) if type(value) is tuple else type(value) in _LITERALS


def _queue(tape: Tape, out: Store) -> bool:
    """False leaves the call to the full path, which deals with any fault."""
    shard = tape.shards[-1]
    worker = shard.worker
    if not worker.gpu.usable:
        return False
    try:
        with worker:
            # Another thread may have closed or evicted one of them since the key was made.
            if worker.arena is not tape.arena or any(each.released for each in tape.shards):
                return False
            out.begin_overwrite()
            worker.busy = True
            for function, arguments in tape.commands:
                function(*arguments)
            shard.current = "device"
    except DeviceFault:
        return False
    except BaseException:
        worker.end_claim()
        out.spoil()
        raise
    return True


def _prepare(key: list[Any], completed: Completed) -> _Repeat | None:
    """Only a call that was one share's commands, and nothing else, can be had again from them."""
    tally = completed.tally
    if len(tally.tapes) != 1 or tally.bytes_in or tally.bytes_out or tally.faults or completed.policy.verify:
        return None
    tape = tally.tapes[0]
    return _Repeat(key, tape, completed.emitter.emit) if len(tape.commands) <= _MOST_COMMANDS else None
