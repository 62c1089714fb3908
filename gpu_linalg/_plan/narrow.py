"""Small integers cross the link in their own size, and a device widens each stripe unless the kernel reads them."""

from collections.abc import Sequence

from gpu_linalg._backends.device.array import is_narrower
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import Geometry

# Fewer go up in any type sooner than a kernel is launched.
_FEWEST_ENTRIES = 1 << 14


def sent_narrow(call: Call, position: int, workers: Sequence[Worker]) -> bool:
    """Not if it cannot be cut, since its two forms would then take more of a card than the wide one does."""
    operand, geometry = call.operands[position], call.geometry
    return (
        is_narrower(operand.dtype, geometry.types[position])
        and operand.size >= _FEWEST_ENTRIES
        and any(axis in geometry.splittable for axis in geometry.operands[position])
        and not any(worker.gpu.device.lacks(COMPILER) for worker in workers)
    )


def read_narrow(call: Call, position: int, store: Store) -> bool:
    """Whether the kernel reads a resident operand's integers where they lie."""
    return (
        position == call.kernel.reads_narrow
        and is_narrower(store.dtype, call.geometry.types[position])
        and not any(shard.worker.gpu.device.lacks(COMPILER) for shard in store.shards)
    )


def with_narrow_operands(call: Call, workers: Sequence[Worker], held: Sequence[object] = ()) -> Geometry:
    """The call's geometry on these workers, which have the operands already for which `held` is true."""
    narrow = []
    for position, operand in enumerate(call.operands):
        if held and held[position]:
            store, wide = operand.store, call.geometry.types[position]
            if store and is_narrower(store.dtype, wide) and not read_narrow(call, position, store):
                narrow.append((position, 0))
        elif sent_narrow(call, position, workers):
            narrow.append((position, operand.dtype.itemsize))
    return call.geometry._replace(narrow=tuple(narrow)) if narrow else call.geometry
