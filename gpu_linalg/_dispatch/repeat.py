"""Calls from resident operands into a resident `out`, queued again with no planning.

Such a call may take the device less time than planning it takes Python, and a loop makes the same one many times.
"""

import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from gpu_linalg._backends.device_array import DeviceArray
from gpu_linalg._backends.device_blas import DeviceBlas
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._dispatch.call import Kernel
from gpu_linalg._dispatch.fleet import current_fleet
from gpu_linalg._dispatch.gpu import Buffer
from gpu_linalg._dispatch.handle import Handle
from gpu_linalg._dispatch.partition import choose_tiling
from gpu_linalg._dispatch.path import Completed, Operation, run
from gpu_linalg._dispatch.pipeline import scratch_of
from gpu_linalg._dispatch.plan import axis_of, budget_of, demand_of, share_out
from gpu_linalg._dispatch.shard import Shard
from gpu_linalg._dispatch.store import Store
from gpu_linalg.policy import get_policy

_CONSTANTS = frozenset({type(None), bool, int, float, str})


class _Repeat(NamedTuple):
    key: list[Any]
    kernel: Kernel
    symmetric: bool
    shards: list[Shard]  # the operands', then the result's
    views: list[DeviceArray]
    arena: Buffer | None
    scratch: DeviceArray
    emit: Callable[[float], None]


# The latest call into each result.
_repeats: weakref.WeakKeyDictionary[Store, _Repeat] = weakref.WeakKeyDictionary()


def run_into_resident(operation: Operation, args: tuple[Any, ...], out: Handle, **options: Any) -> Any:
    began = perf_counter()
    repeat = _repeats.get(out._store)
    arguments = (*args, *options.values(), out)
    if repeat is not None and repeat.key == _key(operation, arguments) and _queue(repeat, out._store):
        repeat.emit(perf_counter() - began)
        return out
    completed = run(operation, args, {**options, "out": out})
    if (key := _key(operation, arguments)) and (repeat := _prepare(key, completed)):
        _repeats[out._store] = repeat
    return out


def _key(operation: Operation, arguments: tuple[Any, ...]) -> list[Any] | None:
    """All that the plan depends on; None unless every array is up to date on one worker, and the rest are constants."""
    key = [operation, get_policy(), current_fleet(), cpu_threads()]
    for argument in arguments:
        if isinstance(argument, Handle):
            shards = argument._store.shards[:2]
            if len(shards) != 1 or shards[0].current == "host":
                return None
            key += shards[0], argument._transposed
        elif argument is None or _is_constant(argument):
            key.append(repr(argument))  # 1, 1.0 and True are equal, and do not mean the same
        else:
            return None
    return key


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _queue(repeat: _Repeat, out: Store) -> bool:
    """False leaves the call to the full path, which deals with any fault."""
    shard = repeat.shards[-1]
    worker = shard.worker
    if not worker.gpu.usable:
        return False
    try:
        with worker as queues:
            # Another thread may have closed or evicted one of them since the key was made.
            if worker.arena is not repeat.arena or any(each.released for each in repeat.shards):
                return False
            out.begin_overwrite()
            worker.busy = True
            blas = DeviceBlas(queues.routines, queues.compute, repeat.scratch, add=False)
            repeat.kernel(blas, repeat.views[:-1], repeat.views[-1])
            if repeat.symmetric:
                blas.mirror(repeat.views[-1])
            shard.current = "device"
    except DeviceFault:
        return False
    except BaseException:
        worker.end_claim()
        out.spoil()
        raise
    return True


def _prepare(key: list[Any], completed: Completed) -> _Repeat | None:
    call, policy, workers, tally = completed.call, completed.policy, completed.routing.workers, completed.tally
    if tally.stripes != 1 or tally.bytes_in or tally.bytes_out or tally.faults or call.validate or policy.verify:
        return None
    axis = axis_of(call, workers)
    share, *others = share_out(call, axis, [(0, call.geometry.extents[axis])], workers, policy, keep_result=True)
    shards = [shard for shard in share.shards if shard is not None]
    if others or call.out is None or len(shards) < len(share.shards):
        return None
    tiling = choose_tiling(demand_of(call, share), budget_of(call, share.worker, workers, policy))
    arena = share.worker.arena
    if tiling is None or tiling.stripes > 1 or tiling.nbytes > (arena.nbytes if arena else 0):
        return None
    if tuple([shard.array.dtype for shard in shards]) != (*call.geometry.types[:-1], tiling.result_type):
        return None
    arrays = zip(shards, (*call.operands, call.out), strict=True)
    views = [shard.array.T if operand.transposed else shard.array for shard, operand in arrays]
    scratch = scratch_of(tiling, arena.address if arena else 0)
    return _Repeat(key, call.kernel, call.symmetric, shards, views, arena, scratch, completed.emitter.emit)
