"""Clusters on loopback, and functions that run inside their workers."""

import contextlib
import os
import time
import uuid

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, get_worker, wait

import gpu_linalg as gl

ROWS, COLUMNS, CHUNK = 2000, 6, 500


class SimulatedCard(WorkerPlugin):
    """Gives each worker a device, those started after a death too."""

    def setup(self, worker):
        self.stack = contextlib.ExitStack()
        (worker.card,) = self.stack.enter_context(gl.testing.simulated_devices())

    def teardown(self, worker):
        self.stack.close()


@contextlib.contextmanager
def cluster_of_two():
    """The client is not the default one, so that tests of the threaded scheduler can run beside it."""
    # Without an address, the scheduler would serve HTTP on its usual port.
    options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    # The memory manager would drop a second copy of a chunk at a time of its own choosing.
    with (
        dask.config.set({"distributed.scheduler.active-memory-manager.start": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=0, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def using(client):
    with dask.config.set(scheduler=client), client.as_current():
        yield client


def problem(rows=ROWS):
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, COLUMNS))
    return x, random.poisson(np.exp(0.2 * x.sum(axis=1))).astype(float), random.uniform(0.5, 2, rows)


def spread(client, x, workers=None):
    """`x` in chunks that the workers hold in turn, and that Dask can compute again anywhere."""
    workers = workers or sorted(client.nthreads())
    blocks, name = np.split(x, len(x) // CHUNK), f"spread-{uuid.uuid4().hex}"
    # Pinned until they are made: an idle worker would steal from a slow one.
    futures = [
        client.submit(np.array, block, workers=[workers[i % len(workers)]], key=(name, i, 0))
        for i, block in enumerate(blocks)
    ]
    wait(futures)
    graph = {future.key: future for future in futures}
    client.run_on_scheduler(_unpin, list(graph))
    return da.Array(graph, name, ((CHUNK,) * len(blocks), (x.shape[1],)), dtype=x.dtype)


def _unpin(keys, dask_scheduler):
    dask_scheduler.set_restrictions(dict.fromkeys(keys, ()))


def allocated(client):
    return sum(client.run(lambda dask_worker: dask_worker.card.allocated).values())


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def die_on(block, address):
    if get_worker().address == address:
        os._exit(1)
    return block
