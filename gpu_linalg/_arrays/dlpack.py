"""Sharing device memory with other libraries, through DLPack."""

from typing import Any, cast

from gpu_linalg._backends import dlpack
from gpu_linalg._backends.device.array import FLOATS, DeviceArray, dense
from gpu_linalg._backends.errors import DeviceError, DeviceFault
from gpu_linalg._memory.card_memory import Buffer
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._run.host_route import fresh_result
from gpu_linalg._run.stripes import rows_in
from gpu_linalg.policy import Policy


def adopt(producer: Any, place: dlpack.Place, policy: Policy) -> Store | str:
    """A store on another library's device memory, or why that memory cannot be used as it is."""
    if policy.mode == "cpu":
        return "the mode is cpu"
    fleet = current_fleet()
    fleet.start()
    selection = fleet.select(policy)
    worker = next((worker for worker in selection.workers if _place_of(worker) == place), None)
    if worker is None:
        return selection.note or "it is on a device that the policy does not use"
    try:
        stream = worker.run(lambda claimed: claimed.queues.compute.address)
        with worker.gpu.device.activate():  # PyTorch exports only from the current device
            tensor = dlpack.take(producer, stream)
    except DeviceFault as fault:
        Tally().note_fault(worker.gpu, fault)
        return f"GPU {worker.ordinal} failed: {fault}"
    if tensor.dtype not in FLOATS:
        return f"devices compute in float64, float32 and float16, and it is {tensor.dtype}"
    if not tensor.shape or 0 in tensor.shape:
        return "it is a scalar, or empty"
    for order in "CF"[: len(tensor.shape)]:
        array = dense(tensor.address, tensor.shape, order == "F", tensor.dtype)
        if _describes(array, tensor):
            store = Store(fresh_result(tensor.shape, tensor.dtype, order), owned=False)
            buffer = Buffer(tensor.address, array.nbytes, keeper=tensor)
            store.adopt(Shard(worker, 0, tensor.shape[0], buffer, array))
            return store
    return "it is not contiguous"


def place_of(store: Store) -> dlpack.Place:
    """The device that holds all of the store; failing that, the host."""
    shard = _sole_shard(store)
    return (dlpack.CPU, 0) if shard is None else _place_of(shard.worker)


def export(operand: Dense, max_version: tuple[int, int] | None, tally: Tally) -> object:
    """A capsule that keeps the memory alive. Waiting for the device here is right for any stream of the consumer's."""
    store = cast(Store, operand.store)
    shard = _sole_shard(store)
    keeper = None if shard is None else store.lend(shard, tally)
    if shard is None or keeper is None:
        raise BufferError(f"this resident array has left its device: {'; '.join(tally.faults) or 'it was evicted'}")
    try:
        shard.worker.run(Worker.finish)
    except DeviceFault as fault:
        tally.note_fault(shard.worker.gpu, fault)
        raise DeviceError(f"GPU {shard.worker.ordinal} failed before the array was exported: {fault}") from None
    array, place = rows_in(shard, operand, [(0, length) for length in operand.shape]), _place_of(shard.worker)
    return dlpack.capsule_of(array, place, keeper, max_version, _is_read_only(store, shard, max_version))


def _is_read_only(store: Store, shard: Shard, max_version: tuple[int, int] | None) -> bool:
    """A consumer that cannot be told so still gets a borrowed array, unless the array's own library forbids writing."""
    source = shard.buffer.keeper
    if dlpack.has_flags(max_version):
        return not store.owned
    return isinstance(source, dlpack.Tensor) and source.read_only


def _place_of(worker: Worker) -> dlpack.Place:
    return worker.gpu.device.dlpack_type, worker.ordinal


def _sole_shard(store: Store) -> Shard | None:
    if store.array.dtype == store.dtype:
        for shard in store.shards[:1]:
            if shard.stop - shard.start == len(store.array) and shard.worker.gpu.usable:
                return shard
    return None


def _describes(array: DeviceArray, tensor: dlpack.Tensor) -> bool:
    steps = zip(tensor.shape, array.strides, tensor.byte_strides, strict=True)
    itemsize = array.dtype.itemsize
    return tensor.address % itemsize == 0 and all(size == 1 or own * itemsize == its for size, own, its in steps)
