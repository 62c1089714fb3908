"""Making a call again by its plan, with no binding and no bookkeeping.

A small call may take the device less time than the full path takes Python, and a loop makes the same one many times.
A replay that meets anything unforeseen gives up, and the full path then makes the call from its start.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.replay import Command
from gpu_linalg._backends.device.staging import Lane
from gpu_linalg._backends.errors import DeviceFault, OutOfDeviceMemory
from gpu_linalg._memory.gpu import LARGEST_IDLE_ARENA, Worker
from gpu_linalg._memory.layout import Span
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.partition import Tiling
from gpu_linalg._plan.plan import Plan, is_short
from gpu_linalg._plan.shares import shards_of
from gpu_linalg._run.checking import check_values
from gpu_linalg._run.host_route import compute, forms_of_results, fresh_result, returned
from gpu_linalg._run.partial_results import combine, targets_for
from gpu_linalg._run.stripes import Piece, Stripe, queue_arithmetic, stripes_of

# Each of a call's arrays is a NumPy array or a handle. On the devices it takes their list, and `out`. On the host it
# takes them one by one, after `out` if there is one, and is run with floating-point errors ignored.
Replay = Callable[..., Any]

# Of one share: a loop may take turns among several arrays of one kind.
_MOST_RECORDINGS = 32


class GaveUp(Exception):
    """Its arguments are the faults that the call's record is to show."""


def replay_of(call: Call, plan: Plan) -> Replay | None:
    """For a call that has just gone exactly to plan, and whose operands are its arguments as they were given."""
    if plan.shares:
        return _DeviceReplay(call, plan) if _suits_devices(call, plan) else None
    fetches = plan.work.fetch_bytes > 0
    short = is_short(call, plan.routing) and (call.plain is not None or call.out is None)
    return _host_replay(call) if short and not fetches else None


def _operand_of(array: Any) -> Dense:
    return array._operand() if isinstance(array, Handle) else Dense(array)


def _host_replay(call: Call) -> Replay:
    function = call.plain or _whole_call(call._replace(operands=(), out=None))
    if any(operand.store for operand in call.operands):
        function = _on_host_views(function, [position for position, each in enumerate(call.operands) if each.store])
    return function if call.out is None else _into_out(function, several=len(call.results) > 1)


def _on_host_views(function: Replay, resident: list[int]) -> Replay:
    def replay(*given: Any) -> Any:
        arrays = [*given]
        for position in resident:
            arrays[position] = arrays[position]._host_view()
        return function(*arrays)

    return replay


def _into_out(function: Replay, *, several: bool) -> Replay:
    def replay(out: Any, *arrays: Any) -> Any:
        result, target = function(*arrays), out
        if type(out) is not np.ndarray:
            target = out._host_view()
            out._store.overwrite()
        target[...] = result[0] if several else result
        return (out, *result[1:]) if several else out

    return replay


def _whole_call(call: Call) -> Callable[..., Any]:
    forms = forms_of_results(call)

    def whole(*arrays: Array) -> Any:
        for check in call.kernel.checks:
            check.on_host(arrays[check.position])
        targets = [fresh_result(*form) for form in forms]
        compute(call, arrays, targets)
        return returned(targets, None)

    return whole


def _suits_devices(call: Call, plan: Plan) -> bool:
    """Longer transfers, and shares that wait, need the threads of the full path."""
    shares = plan.shares
    if plan.policy.verify or (call.out is not None and not call.can_fill_out):
        return False
    if len({share.worker for share in shares}) < len(shares) or (len(shares) > 1 and not call.kernel.replayable):
        return False
    for share in shares:
        tiling, link = share.tiling, share.worker.gpu.device.link
        if tiling is None or tiling.stripes > 1 or tiling.nbytes > LARGEST_IDLE_ARENA:
            return False
        if tiling.rings[-1].offset > (link.piece if len(shares) > 1 else link.stripe)[0]:
            return False
        sent = [operand.store for operand, rows in zip(call.operands, share.held, strict=False) if rows is None]
        if any(sent) and plan.work.fetch_bytes:
            return False
    # Rows that found no room are placed again by the full path, as soon as there may be some.
    return all(store.is_whole_on(plan.routing.workers) for store in call.stores if store.placeable)


class _Copy(NamedTuple):
    position: int
    cut: tuple[slice, ...] | None  # None for the whole array
    slot: DeviceArray


class _Recording(NamedTuple):
    """A share's one stripe, for one set of device addresses."""

    stripe: Stripe
    uploads: list[_Copy]
    downloads: list[_Copy]
    commands: list[Command]  # empty until it has been queued once, and for a kernel that cannot be replayed


class _DeviceReplay:
    """Each share is one stripe. One thread queues them all, each inside the claim of the one before, and then waits."""

    def __init__(self, call: Call, plan: Plan) -> None:
        self._call, self._forms = call._replace(operands=(), out=None), forms_of_results(call)
        self._workers, self._policy = plan.routing.workers, plan.policy
        self._shares = sorted(plan.shares, key=lambda share: share.worker.number)
        self._recordings: dict[tuple[Any, ...], _Recording] = {}

    def __call__(self, arrays: list[Any], out: Any) -> Any:
        hosts = [array if type(array) is np.ndarray else array._host_view() for array in arrays]
        stores = [None if array is None or type(array) is np.ndarray else array._store for array in (*arrays, out)]
        store, forms = stores[-1], self._forms
        if out is None:
            targets = [fresh_result(*form) for form in forms]
        else:
            targets = [out._host_view() if store else out, *[fresh_result(*form) for form in forms[1:]]]
            if store is None and (not out.flags.writeable or any(np.may_share_memory(out, host) for host in hosts)):
                raise GaveUp
        if self._call.kernel.checks:
            check_values(self._bound(arrays, out), self._workers, self._policy, Tally())
        kept: list[Shard] = []
        done: list[tuple[Span, Sequence[Array]]] = []
        try:
            self._run_from(0, (arrays, out, hosts, stores, targets, kept, done))
            if len(done) > 1:
                combine(self._call, done, targets)
            if store is not None:
                store.overwrite(kept)
        except BaseException:
            if store is not None:
                store.spoil()
            raise
        return returned(targets, out)

    def _bound(self, arrays: list[Any], out: Any) -> Call:
        return self._call._replace(
            operands=tuple(map(_operand_of, arrays)), out=None if out is None else _operand_of(out)
        )

    def _run_from(self, index: int, state: tuple[Any, ...]) -> None:
        share = self._shares[index]
        try:
            share.worker.run(self._run_share, index, state)
        except OutOfDeviceMemory as fault:
            raise GaveUp(f"GPU {share.worker.ordinal}: {fault}") from None
        except DeviceFault:  # the full path meets a loss again
            raise GaveUp from None

    def _run_share(self, claimed: Worker, index: int, state: tuple[Any, ...]) -> None:
        arrays, out, hosts, stores, targets, kept, done = state
        share, queues, stager = self._shares[index], claimed.queues, claimed.gpu.stager
        tiling, arena, shards = cast(Tiling, share.tiling), claimed.arena, shards_of(share, stores)
        if shards is None or tiling.nbytes > (arena.nbytes if arena else 0):
            raise GaveUp
        if len(self._shares) > 1:
            targets = targets_for(self._call, share.axis, share.span, targets)
        address = arena.address if arena else 0
        key = (claimed, address, *[shard.array.address for shard in shards if shard])
        recording = self._recordings.get(key)
        if recording is None:
            call = self._bound(arrays, out)
            (stripe,) = stripes_of(call, share, tiling, address, shards, targets)
            recording = _Recording(stripe, _copies(stripe.uploads, hosts), _copies(stripe.downloads, targets), [])
        try:
            if recording.uploads:
                stager.move(Lane.upload, claimed.lane, queues.compute, _pairs(recording.uploads, hosts))
            for function, arguments in recording.commands:
                function(*arguments)
            if not recording.commands:
                self._queue_and_record(key, recording, claimed)
            if index + 1 < len(self._shares):
                self._run_from(index + 1, state)
            if recording.downloads:
                stager.move(Lane.download, claimed.lane, queues.compute, _pairs(recording.downloads, targets))
                claimed.finish()
        except BaseException:
            with suppress(DeviceFault):
                queues.compute.synchronize()
            raise
        done.append((share.span, targets))
        if shards[-1] is not None:
            kept.append(shards[-1])

    def _queue_and_record(self, key: tuple[Any, ...], recording: _Recording, claimed: Worker) -> None:
        queues = claimed.queues
        commands = queues.routines.recorder.recorded(queue_arithmetic, self._call, recording.stripe, queues)
        if len(self._recordings) >= _MOST_RECORDINGS * len(self._shares):
            self._recordings.clear()
        self._recordings[key] = recording._replace(commands=commands if self._call.kernel.replayable else [])


def _copies(pieces: Sequence[Piece], hosts: Sequence[Array]) -> list[_Copy]:
    return [
        _Copy(position, None if slot.shape == hosts[position].shape else tuple([slice(*r) for r in ranges]), slot)
        for position, ranges, slot in pieces
    ]


def _pairs(copies: Sequence[_Copy], hosts: Sequence[Array]) -> list[tuple[DeviceArray, Array]]:
    return [(slot, hosts[position] if cut is None else hosts[position][cut]) for position, cut, slot in copies]
