"""A resident array that every worker needs whole, such as a layer's weights."""

from collections.abc import Sequence

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store


class ReplicatedStore(Store):
    """Each shard has all the rows. It is never an `out`, so the copies cannot come to differ."""

    replicated = True

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        served = {shard.worker for shard in self.shards if shard.current != "host"}
        return 0 if not self.is_placed_for(workers) or served.issuperset(workers) else len(self.array) * self.row_bytes

    def is_whole_on(self, workers: Sequence[Worker]) -> bool:
        return {shard.worker for shard in self.shards}.issuperset(workers)
