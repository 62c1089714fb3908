"""What a fit moves, holds and leaves behind."""

import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from tests.glm.problems import assert_same_fit, problem

ROWS = 4000
x, y, weights, offset = problem("binomial", "probit", rows=ROWS)
weights[::9] = 0
FORMS = {"dense": np.copy, "sparse": scipy.sparse.csr_array, "design": gl.design}


def fit_of(matrix, **options):
    return gl.glm(matrix, y, "binomial", "probit", weights, offset, **options)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_the_rows_go_up_once_and_no_step_moves_a_vector(form, count):
    matrix, before = FORMS[form](x), gl.diagnostics.summary().resident_bytes_in
    with gl.testing.simulated_devices(count=count) as devices, gl.policy_context(mode="gpu"):
        with gl.diagnostics.capture() as records:
            fit = fit_of(matrix)
        assert [device.allocated for device in devices] == [0] * count
    assert fit.iterations > 3
    assert {record.route for record in records if record.op in ("xtwx", "gemv", "map", "reduce")} == {"gpu"}
    assert max(record.bytes_in + record.bytes_out for record in records) < ROWS // 2
    uploaded, size = gl.diagnostics.summary().resident_bytes_in - before, gl.design(matrix).nbytes
    assert size <= uploaded - 3 * y.nbytes < 2 * size


@pytest.mark.slow
@pytest.mark.parametrize("hold", [gl.resident, gl.asarray])
@pytest.mark.parametrize("form", ["dense", "design"])
def test_a_resident_x_is_not_sent_again_and_stays_open(hold, form):
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"), hold(FORMS[form](x.copy())) as held:
        before = gl.diagnostics.summary().resident_bytes_in
        with gl.diagnostics.capture() as records:
            fit_of(held)
        assert gl.diagnostics.summary().resident_bytes_in - before == 3 * y.nbytes
        assert max(record.bytes_in + record.bytes_out for record in records) < ROWS // 2
        assert held.devices == (0,)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("after", [5, 100, 200, 300])
@pytest.mark.parametrize("count", [1, 2])
def test_a_fit_outlives_a_lost_device(after, count):
    expected = fit_of(x)
    everything = {f"{op}_min_flops": 0 for op in ("xtwx", "gemv")}
    policy = gl.policy_context(mode="gpu") if count > 1 else gl.policy_context(**everything)
    with gl.testing.simulated_devices(count=count) as devices, policy, gl.diagnostics.capture() as records:
        devices[0].fail(after=after)
        assert_same_fit(fit_of(x), expected)
    products = [record for record in records if record.op == "gemv"]
    assert devices[0].commands >= after
    assert 0 not in products[-1].devices


@pytest.mark.slow
@pytest.mark.parametrize("form", ["dense", "design"])
def test_the_arguments_keep_their_values_and_flags(route, form):
    own = [each[:100].copy() for each in (x, y, weights, offset)] + [np.ones(4), np.zeros(4)]
    own[1].flags.writeable = False
    copies = [each.copy() for each in own]
    gl.glm(own[0] if form == "dense" else gl.design(own[0]), own[1], "binomial", None, *own[2:])
    assert [each.flags.writeable for each in own] == [True, False, True, True, True, True]
    assert all(map(np.array_equal, own, copies))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["float64", "float32", "frame"])
def test_x_is_not_copied_on_the_host(form):
    big, counts, _, _ = problem(rows=200_000, columns=100)
    matrix = pytest.importorskip("pandas").DataFrame(big, copy=False) if form == "frame" else big.astype(form)
    size = np.asarray(matrix).nbytes
    gl.glm(matrix[:100], counts[:100], "poisson", penalty=1)  # imports
    tracemalloc.start()
    try:
        with gl.policy_context(mode="cpu"), threadpool_limits(1):
            gl.glm(matrix, counts, "poisson", tol=0.5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 2


def test_progress_is_shown_only_on_request_and_leaves_no_thread(capsys):
    fit = fit_of(x)
    assert capsys.readouterr() == ("", "")
    threads = set(threading.enumerate())
    fit_of(x, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert f"step {fit.iterations}," in err
    assert set(threading.enumerate()) <= threads
