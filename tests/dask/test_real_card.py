"""Two worker processes share one real GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpu_linalg as gl
import gpu_linalg.dask as gd
from tests.dask.workers import cluster_of_two, problem, spread, using


@pytest.mark.slow
@pytest.mark.gpu
def test_two_workers_fit_on_one_card():
    x, y, w = problem()
    before = gl.diagnostics.summary().resident_bytes_in
    with (
        cluster_of_two() as client,
        using(client),
        gl.policy_context(mode="gpu", devices="0"),
        gl.diagnostics.capture() as records,
        gd.resident(spread(client, x)) as resident,
    ):
        beta = gd.wls(resident, y, w)
        square, fitted = gd.gram(resident, w), (resident @ beta).compute()
    assert_allclose(square, x.T @ (w[:, None] * x), atol=1e-9)
    assert_allclose(beta, np.linalg.solve(square, x.T @ (w * y)))
    assert_allclose(fitted, x @ beta, atol=1e-12)
    remote = [record for record in records if hasattr(record, "worker")]
    assert {(record.route, record.simulated) for record in remote} == {("gpu", False)}
    assert len({record.worker for record in remote}) == 2
    assert gl.diagnostics.summary().resident_bytes_in - before == x.nbytes
