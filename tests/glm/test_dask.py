"""Over chunks, the fit takes the local one's steps."""

import numpy as np
import pytest
import scipy.sparse

import gpu_linalg as gl
from tests.glm.problems import assert_same_fit, problem

pytest.importorskip("distributed")

import dask
import dask.array as da

import gpu_linalg.dask as gd
from gpu_linalg._fit.glm import fitting
from tests.dask.workers import CHUNK, SimulatedCard, allocated, cluster_of_two, eventually, spread, using
from tests.glm.workers import DieInNextTask

CHUNKS = ((70, 0, 30, 100), -1)


@pytest.fixture(autouse=True)
def _threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), [("binomial", "probit"), ("gamma", "identity")])
@pytest.mark.parametrize("mode", ["cpu", "gpu"])
def test_it_equals_the_local_fit(family, link, mode):
    x, y, weights, offset = problem(family, link, rows=200)
    weights[70:100] = 0  # a whole chunk
    local = gl.glm(x, y, family, link, weights, offset, penalty=2)
    with gl.testing.simulated_devices() as [card], gl.policy_context(mode=mode), gl.diagnostics.capture() as records:
        fit = gd.glm(da.from_array(x, CHUNKS), da.from_array(y, 64), family, link, weights, offset, penalty=2)
        assert card.allocated == 0
    assert_same_fit(fit, local, 1e-12)
    assert fit.iterations == local.iterations
    assert {record.route for record in records if record.op == "xtwx"} == {mode}


@pytest.mark.slow
def test_dependent_and_ill_conditioned_columns():
    x, y, _, _ = problem(rows=200)
    hard = np.column_stack([x, x[:, 1], x[:, 2] + 1e-6 * x[:, 2] ** 2])
    local = gl.glm(hard, y, "poisson", dependent="zero")
    with gd.resident(da.from_array(hard, CHUNKS)) as held:
        assert_same_fit(gd.glm(held, y, "poisson", dependent="zero"), local, 1e-8)
        with pytest.raises(np.linalg.LinAlgError, match=r"glm: .*column 'x4'"):
            gd.glm(held, y, "poisson")


def test_sparse_chunks():
    x, y, _, _ = problem(rows=200)
    sparse = da.from_array(x, (100, 4)).map_blocks(scipy.sparse.csr_array)
    assert_same_fit(gd.glm(sparse, y, "poisson"), gl.glm(x, y, "poisson"))


@pytest.mark.slow
def test_only_all_chunks_together_show_separation():
    x, y = da.ones((4, 1), chunks=2), np.array([0, 0, 1, 1])
    assert gd.glm(x, y, "binomial").converged
    with pytest.warns(UserWarning, match="separation") as caught:
        gd.glm(x, 0 * y, "binomial")
    assert caught[0].filename == __file__


def test_bad_input_is_refused_as_by_the_local_fit():
    x = da.ones((4, 1), chunks=2)
    with pytest.raises(ValueError, match=r"(?s)y is out of range.*chunk 1"):
        gd.glm(x, [1, 1, 1, -1], "poisson")
    with pytest.raises(ValueError, match="offset of shape"):
        gd.glm(x, [1, 1, 1, 1], "poisson", offset=da.ones(3))
    with pytest.raises(TypeError, match="x must be a Dask array"):
        gd.glm(np.ones((4, 1)), [1, 1, 1, 1], "poisson")


@pytest.mark.slow
def test_a_fit_outlives_a_killed_worker(monkeypatch):
    x, y, _, offset = problem(rows=4 * CHUNK)
    x[:, 3] = x[:, 2] + 1e-4 * x[:, 3]  # so that the covariance needs `wls`, after the death
    local, real_irls = gl.glm(x, y, "poisson", offset=offset), fitting.Irls

    def irls_with_a_death(passes, columns, settings, _):
        def report(step, objective, done):
            if step == 2:  # its next task ends it
                client.run(lambda dask_worker: setattr(dask_worker, "doomed", True), workers=[victim])

        return real_irls(passes, columns, settings, report)

    monkeypatch.setattr(fitting, "Irls", irls_with_a_death)
    with cluster_of_two() as client, using(client), gl.policy_context(mode="gpu"):
        client.register_plugin(SimulatedCard())
        client.register_plugin(DieInNextTask())
        victim = min(client.nthreads())
        with gl.diagnostics.capture() as records:
            fit = gd.glm(spread(client, x), da.from_array(y, CHUNK), "poisson", offset=offset)
        assert victim not in client.nthreads()
        client.wait_for_workers(2)  # a new one is listed before it has its card
        assert eventually(lambda: allocated(client) == 0)
    assert_same_fit(fit, local, 1e-8)
    sums = [record for record in records if record.op == "xtwx"]
    assert {record.route for record in sums} == {"gpu"}
    assert victim in {record.worker for record in sums[:4]}
