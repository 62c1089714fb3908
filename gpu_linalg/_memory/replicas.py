"""A resident array that every worker needs whole, such as a layer's weights."""

from collections.abc import Sequence

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy


class ReplicatedStore(Store):
    """Each shard has all the rows. It is never an `out`, so the copies cannot come to differ."""

    replicated = True

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        served = {shard.worker for shard in self.shards[:] if shard.current != "host"}
        return 0 if workers != self._placed_for or served.issuperset(workers) else len(self.array) * self.row_bytes

    def gaps(self, workers: Sequence[Worker]) -> list[tuple[int, int]]:
        return [(0, len(self.array))] if self._lacking(workers) else []

    def _allocate(self, start: int, stop: int, workers: Sequence[Worker], policy: Policy, tally: Tally) -> None:
        capacities = {worker: self._capacity(worker, workers, policy, tally) for worker in self._lacking(workers)}
        for worker, rows in capacities.items():
            if rows >= stop:
                self._add_shard(worker, start, stop, policy, tally)

    def _lacking(self, workers: Sequence[Worker]) -> list[Worker]:
        return [worker for worker in workers if all(shard.worker is not worker for shard in self.shards)]
