"""Chunks stay where they are, come back after a loss, and are freed."""

import gc
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, futures_of
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
import gpu_linalg.dask as gd
from tests.dask.workers import CHUNK, COLUMNS, allocated, die_on, eventually, problem, spread, using

x, y, w = problem()
CHUNK_BYTES = CHUNK * COLUMNS * 8


def uploaded():
    return gl.diagnostics.summary().resident_bytes_in


def drop_replica(key, worker, dask_scheduler):
    dask_scheduler.request_remove_replicas(worker, [key], stimulus_id="moved")


def newton_step(design, beta, meddle=lambda mu: mu):
    mu = np.exp(design @ beta)
    gram = gl.gram if isinstance(design, np.ndarray) else gd.gram
    return beta + np.linalg.solve(gram(design, meddle(mu)), design.T @ (y - mu))


def local_fit(steps):
    beta = np.zeros(COLUMNS)
    with gl.policy_context(mode="cpu"):
        for _ in range(steps):
            beta = newton_step(x, beta)
    return beta


@pytest.mark.slow
def test_a_fit_uploads_x_once_and_moves_no_chunk(client):
    before, beta, design = uploaded(), np.zeros(COLUMNS), spread(client, x)
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    with gl.diagnostics.capture() as records, gd.resident(design) as resident:
        for _ in range(3):
            beta = newton_step(resident, beta)
        assert allocated(client) >= x.nbytes
    assert allocated(client) == 0
    assert_allclose(beta, local_fit(3))
    assert uploaded() - before == x.nbytes
    assert [record.route for record in records] == ["gpu"] * 36
    assert max(record.bytes_in for record in records) <= CHUNK * 8
    assert {record.worker for record in records} == set(client.nthreads())
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
    assert all(size < CHUNK_BYTES for log in logs for transfer in log for size in transfer["keys"].values())


@pytest.mark.slow
def test_an_idle_worker_steals_nothing(client):
    home = min(client.nthreads())
    design = spread(client, x, [home])
    with gd.resident(design) as resident:
        gd.gram(resident)  # tells the scheduler how long such a task takes
        before = uploaded()
        busy = client.submit(time.sleep, 1.2, workers=[home], pure=False)
        with gl.diagnostics.capture() as records:
            gd.gram(resident)
        busy.result()
    assert [record.worker for record in records] == [home] * 4
    assert uploaded() == before


def test_a_chunk_that_dask_moves_is_freed_there_and_uploaded_here(client):
    design = spread(client, x)
    with gd.resident(design) as resident:
        before, held, future = uploaded(), allocated(client), futures_of(design)[0]
        (old,) = client.who_has([future])[future.key]
        client.replicate([future], n=2)
        client.run_on_scheduler(drop_replica, future.key, old)
        assert eventually(lambda: allocated(client) < held)
        assert_allclose((resident @ x[0]).compute(), x @ x[0], atol=1e-12)
        assert (uploaded() - before, allocated(client)) == (CHUNK_BYTES, held)


@pytest.mark.slow
def test_memory_is_freed_when_a_handle_is_dropped_or_its_client_leaves(client):
    design = spread(client, x)
    resident = gd.resident(design)
    assert allocated(client) >= x.nbytes
    del resident
    gc.collect()
    assert eventually(lambda: allocated(client) == 0)
    with Client(client.scheduler.address, set_as_default=False) as other, using(other):
        orphan = gd.resident(da.ones((100, 3), chunks=(50, 3)))
        assert allocated(client) > 0
    assert eventually(lambda: allocated(client) == 0)
    with pytest.raises(ValueError, match="client that is closed"):
        gd.gram(orphan)
    orphan.close()


@pytest.mark.slow
def test_a_fit_outlives_a_worker_killed_in_mid_call(client):
    before, beta, victim = uploaded(), np.zeros(COLUMNS), min(client.nthreads())
    with gl.diagnostics.capture() as records, gd.resident(spread(client, x)) as resident:
        changing = np.ones(COLUMNS)
        early = resident @ changing
        expected = early.compute()
        changing[:] = 0
        lost = sum(record.worker == victim for record in records)
        records.clear()
        beta = newton_step(resident, beta)
        beta = newton_step(resident, beta, lambda mu: mu.map_blocks(die_on, victim, meta=mu._meta))
        beta = newton_step(resident, beta)
        assert_array_equal(early.compute(), expected)
    assert victim not in client.nthreads()
    assert_allclose(beta, local_fit(3))
    assert [record.route for record in records] == ["gpu"] * 36
    assert lost
    assert uploaded() - before == x.nbytes + lost * CHUNK_BYTES
    client.wait_for_workers(2)  # a new one is listed before it has its card
    assert eventually(lambda: allocated(client) == 0)


def test_a_chunk_that_cannot_be_computed_raises_its_own_error(client):
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        gd.resident(da.zeros((4, 2), chunks=2).map_blocks(np.linalg.inv, meta=x[:0]))


def test_a_chunk_that_is_gone_for_good_gives_a_message(client):
    design = spread(client, x)
    with gd.resident(design) as resident:
        client.cancel(futures_of(design))
        with pytest.raises(RuntimeError, match="cannot compute it again"):
            gd.gram(resident)
