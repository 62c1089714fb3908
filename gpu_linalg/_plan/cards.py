"""Which of the selected cards work on a call, so that the prediction counts those and no others."""

from collections.abc import Sequence

from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import split
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.shares import anchors_of, axis_of, weight_of
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._facts import Card, Machine, Work
from gpu_linalg.policy._several_cards import rates_together


def cards_at_work(call: Call, workers: Sequence[Worker], dtype: str) -> list[Card]:
    """Those that hold resident rows of the call, or get some of its other rows."""
    if len(workers) > 1 and not call.is_empty:
        axis = axis_of(call, workers)
        anchor, loose = anchors_of(call, call.can_fill_out).get(axis), call.geometry.extents[axis]
        holders = set()
        if anchor and anchor.store.is_placed_for(workers):
            holders, loose = {part.worker for part in anchor.layout.parts}, anchor.layout.rows_on_host
        lengths = split(loose, [worker.gpu.speeds[dtype] for worker in workers])
        workers = [worker for worker, rows in zip(workers, lengths, strict=True) if rows or worker in holders]
    return [gpu.device.card for gpu in _gpus_of(workers)]


def may_leave_cards_idle(call: Call, policy: Policy) -> bool:
    """The mode "gpu" and numeric thresholds overrule predictions, and a resident array is spread over all cards."""
    return policy.mode == "auto" and not policy._limits[call.op].numeric and not call.stores


def quickest_workers(workers: tuple[Worker, ...], work: Work, machine: Machine, policy: Policy) -> tuple[Worker, ...]:
    """Those on as many of the fastest cards as is predicted to be quickest."""
    gpus = sorted(_gpus_of(workers), key=lambda gpu: (gpu.speeds[work.dtype], gpu.device.card), reverse=True)

    def times(count: int) -> tuple[float, float]:
        rates = rates_together(policy, [gpu.device.card for gpu in gpus[:count]], work.dtype, machine.cpu_threads)
        return predict(work, rates, machine._replace(cards_used=count))

    (on_cpu, on_gpu), count = min([(times(n), n) for n in range(1, len(gpus) + 1)], key=lambda each: each[0][1])
    if on_gpu < on_cpu:  # only then is it worth asking the cards for their free memory
        gpus.sort(key=lambda gpu: weight_of(gpu, work.dtype, policy), reverse=True)
    return tuple([worker for worker in workers if worker.gpu in gpus[:count]])


def _gpus_of(workers: Sequence[Worker]) -> list[Gpu]:
    return list(dict.fromkeys([worker.gpu for worker in workers]))
