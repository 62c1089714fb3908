"""When a process starts CUDA: at once for a fit that pays for it, and never for a short script."""

from contextlib import ExitStack
from functools import partial
from importlib.metadata import version

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._arrays import transfer_events
from gpu_linalg._memory import fleet
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.diagnostics._log_reader import LogReader
from gpu_linalg.diagnostics._replay import Replay
from gpu_linalg.diagnostics._tuning import best_proposal
from tests.policy.made_up import flat_rates, install_card, replayed

_RANDOM = np.random.default_rng(0)
X, Y = _RANDOM.normal(size=(200, 4)), _RANDOM.poisson(2.0, 200).astype(float)
DESIGN = gl.hstack([gl.factor(np.arange(200) % 3), X])


@pytest.fixture(autouse=True)
def _card(monkeypatch):
    install_card(monkeypatch)


def saving(seconds, **fields):
    """A policy under which a GPU saves this much on each XᵀWX, and nothing else."""
    times = (seconds + 0.001, 0.001)
    return gl.policy_context(rates=flat_rates(xtwx=times, design_pairs=times), **fields)


def grams(records):
    return [(record.route, record.reason) for record in records if record.op == "xtwx"]


@pytest.mark.parametrize("declare", [gl.resident, gl.asarray])
@pytest.mark.parametrize("x", [X, DESIGN], ids=["dense", "design"])
def test_a_resident_matrix_counts_the_steps_of_a_fit(declare, x):
    with saving(0.13), declare(x) as held, gl.diagnostics.capture() as records:
        assert not current_fleet().started
        result = gl.gram(held, Y)
    assert grams(records) == [("gpu", "predicted_faster")]
    dense = x if x is X else x.toarray()
    np.testing.assert_allclose(result, dense.T @ (Y[:, None] * dense), atol=1e-10)


def test_a_plain_matrix_counts_once_even_beside_a_resident_vector():
    with saving(0.13), gl.resident(Y) as weights, gl.diagnostics.capture() as records:
        for _ in range(8):
            gl.gram(X, weights)
    assert grams(records) == [("cpu", "startup_cost")] * 7 + [("gpu", "predicted_faster")]


def test_a_fit_too_short_for_cuda_does_not_start_it_in_its_last_steps():
    with saving(0.12), gl.resident(X) as held, gl.diagnostics.capture() as records:
        for _ in range(9):
            gl.gram(held)
    assert grams(records) == [("cpu", "startup_cost")] * 8 + [("gpu", "predicted_faster")]
    assert "or would save on 8 such calls" in records[0].detail


def test_a_call_that_would_save_next_to_nothing_keeps_its_plan_until_cuda_starts():
    with saving(0.0009), gl.diagnostics.capture() as records:
        gl.gram(X)
        assert (current_fleet().forgone, len(current_fleet().plans)) == (0, 1)
        gl.gram(X)
        current_fleet().start()
        gl.gram(X)
    assert grams(records) == [("cpu", "startup_cost")] * 2 + [("gpu", "predicted_faster")]


@pytest.mark.parametrize("calls", [1, 10])
def test_fifty_milliseconds_never_start_cuda(calls):
    with saving(0.05 / calls), gl.asarray(X) as held:
        for _ in range(calls):
            gl.gram(held)
    assert not current_fleet().started


@pytest.mark.parametrize(("each", "routes"), [(0.045, ["cpu"] * 2 + ["gpu"] * 4), (0.04, ["cpu"] * 6)])
def test_the_products_of_a_step_count_together(each, routes, tmp_path):
    times = (each + 0.001, 0.001)
    with (
        gl.policy_context(rates=flat_rates(xtwx=times, gemv=times), log=tmp_path / "log"),
        gl.resident(X) as held,
        gl.diagnostics.capture() as records,
    ):
        for _ in range(2):
            gl.gram(held, held @ np.ones(4))
            held.T @ Y
    assert [record.route for record in records] == routes
    assert "the rest of their steps" in records[1].detail
    assert replayed(tmp_path / "log").moves(gl.Policy()) == []


@pytest.mark.parametrize(
    "square",
    [lambda x, w: (x * w[:, None]).T @ x, lambda x, w: (x.T * w) @ x, lambda x, w: (z := x * w[:, None]).T @ z],
    ids=["rows", "columns", "both sides"],
)
def test_a_product_of_a_weighted_copy_is_part_of_the_step(square):
    with gl.policy_context(rates=flat_rates(gemv=(0.071, 0.001), gemm=(0.071, 0.001))), gl.asarray(X) as x:
        weights = np.exp(x @ np.full(4, 0.1))
        assert not current_fleet().started
        square(x, weights)
        assert current_fleet().started


def test_both_products_of_a_design_with_many_levels_count():
    with (
        gl.policy_context(rates=flat_rates(design_passes=(0.071, 0.001))),
        gl.resident(gl.factor(np.arange(200) % 100)) as held,
    ):
        held @ np.ones(100)
        assert not current_fleet().started
        held.T @ Y
        assert current_fleet().started


@pytest.mark.parametrize("kind", [np.asarray, gl.design], ids=["dense", "design"])
def test_calls_on_different_matrices_are_no_step(kind):
    with saving(0.12), ExitStack() as stack, gl.diagnostics.capture() as records:
        for rows in range(100, 108):
            gl.gram(stack.enter_context(gl.resident(kind(X[:rows]))))
    assert [record.machine.forgone_in_step for record in records] == [0] * 8
    assert not current_fleet().started


@pytest.mark.parametrize("kind", [np.asarray, gl.design], ids=["dense", "design"])
def test_short_fits_of_different_sizes_are_no_step(kind):
    with saving(0.07):
        for rows in (200, 199):
            assert gl.glm(kind(X[:rows]), Y[:rows], "poisson").converged
    assert not current_fleet().started


def test_a_step_counts_for_nothing_once_cuda_has_started():
    with gl.policy_context(rates=flat_rates(gemv=(0.1, 0.001))), gl.resident(X) as held:
        held @ np.ones(4)
        current_fleet().start()
        assert gl.explain(gl.gram, held).machine.forgone_in_step == 0


def test_a_replay_under_other_rates_counts_none_of_the_logged_savings(tmp_path):
    logged, other = flat_rates(xtwx=(0.041, 0.001), gemv=(0.051, 0.001)), flat_rates(xtwx=(0.091, 0.001))
    with gl.policy_context(rates=logged, log=tmp_path / "log"), gl.resident(X) as held:
        gl.gram(held, held @ np.ones(4))
    assert Replay(replayed(tmp_path / "log").workload, other, other_gpu=True).moves(gl.Policy()) == []


@pytest.mark.parametrize("x", [X, DESIGN, sparse.csr_array(X)], ids=["dense", "design", "sparse"])
@pytest.mark.parametrize("fit", [partial(gl.glm, family="poisson"), gl.wls], ids=["glm", "wls"])
def test_a_start_for_an_upload_is_told_and_weighed(x, fit, tmp_path, monkeypatch):
    """The start takes 100 s, on a clock that the test moves."""
    find, clock, delay = fleet.find_devices, transfer_events.perf_counter, []
    monkeypatch.setattr(fleet, "find_devices", lambda: delay.append(100) or find())
    monkeypatch.setattr(transfer_events, "perf_counter", lambda: clock() + sum(delay))
    with saving(2, log=tmp_path / "log"):
        fit(x, Y)
        gl.resident(X).close()
    first, *later = [entry for entry in LogReader([str(tmp_path / "log")]) if entry.kind == "upload"]
    assert first.message.endswith("its time includes the start of CUDA")
    assert later
    assert not any("CUDA" in entry.message for entry in later)
    replay = replayed(tmp_path / "log")
    proposal = best_proposal(replay)
    assert proposal.variables == {"GPU_LINALG_MODE": "cpu"}
    assert proposal.outcome.elapsed < 50 < replay.elapsed(gl.Policy())


def test_a_plain_call_gains_nothing_from_a_fit_before_it():
    with gl.policy_context(rates=flat_rates(xtwx=(0.9, 0.001), gemv=(0.1, 0.001))), gl.resident(X) as held:
        held @ np.ones(4)
        assert gl.explain(gl.gram, X).machine.forgone_in_step == 0
        assert gl.explain(gl.gram, held).machine.forgone_in_step == pytest.approx(0.099)


def test_a_large_matrix_that_only_meets_a_vector_does_not_start_cuda():
    with gl.policy_context(rates=flat_rates(xtwx=(0.9, 0.001), gemv=(0.05, 0.001))), gl.resident(X) as held:
        np.testing.assert_allclose(held @ np.ones(4), X.sum(axis=1))
    assert not current_fleet().started


@pytest.mark.slow
@pytest.mark.parametrize("x", [X, DESIGN], ids=["dense", "design"])
def test_glm_takes_the_gpu_from_its_first_step(x):
    with gl.policy_context(mode="cpu"):
        expected = gl.glm(x, Y, "poisson").coef
    with saving(0.13), gl.diagnostics.capture() as records:
        np.testing.assert_allclose(gl.glm(x, Y, "poisson").coef, expected)
    assert {route for route, _ in grams(records)} == {"gpu"}
    assert all(record.cuda_started for record in records)


@pytest.mark.parametrize("x", [X, DESIGN], ids=["dense", "design"])
def test_a_short_glm_does_not_start_cuda(x):
    with saving(0.01):
        assert gl.glm(x, Y, "poisson").converged
    assert not current_fleet().started


@pytest.mark.slow
@pytest.mark.parametrize(("name", "route"), [("OLS", "cpu"), ("GLM", "gpu")])
def test_a_statsmodels_fit_counts_the_steps_that_it_has(name, route, monkeypatch):
    pytest.importorskip("statsmodels")
    from gpu_linalg import statsmodels

    monkeypatch.setattr(model := getattr(statsmodels, name), "_least_entries", 0)
    with saving(0.13), gl.diagnostics.capture() as records:
        params = model(Y, X).fit().params
    assert {taken for taken, _ in grams(records)} == {route}
    np.testing.assert_allclose(params, np.linalg.lstsq(X, Y)[0])


@pytest.mark.slow
@pytest.mark.parametrize("x", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("name", "solver", "route"), [("Ridge", "cholesky", "cpu"), ("PoissonRegressor", "newton-cholesky", "gpu")]
)
def test_a_scikit_learn_fit_counts_the_steps_that_it_has(name, solver, route, x, monkeypatch):
    theirs = pytest.importorskip("sklearn.linear_model")
    from gpu_linalg import sklearn
    from gpu_linalg.sklearn import _handover

    if not _handover._is_tested(version("scikit-learn")):
        pytest.skip("this release of scikit-learn fits by itself")
    monkeypatch.setattr(_handover, "LEAST_ENTRIES", dict.fromkeys(_handover.LEAST_ENTRIES, 0))
    options = {"solver": solver, "fit_intercept": False, "tol": 1e-10}
    with saving(0.13), gl.diagnostics.capture() as records:
        fit = getattr(sklearn, name)(**options).fit(x, Y)
    assert {taken for taken, _ in grams(records)} == {route}
    np.testing.assert_allclose(fit.coef_, getattr(theirs, name)(**options).fit(x, Y).coef_, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("gram", "fits_on_cpu"), [((0.201, 0.001), 2), ((0.001, 0.101), 5)], ids=["wide", "narrow"])
def test_each_wls_counts_its_own_passes_and_no_more(gram, fits_on_cpu):
    """With three passes that save 0.09 each, a fit saves 0.47 or 0.17. A pass alone is kept off the GPU."""
    rates, started = flat_rates(xtwx=gram, gemv=(0.091, 0.001)), []
    with gl.policy_context(rates=rates, gemv_min_flops="inf"):
        for _ in range(fits_on_cpu + 1):
            gl.wls(X, Y)
            started.append(current_fleet().started)
    assert started == [False] * fits_on_cpu + [True]


@pytest.mark.parametrize("x", [DESIGN, sparse.csr_array(X)], ids=["design", "sparse"])
def test_wls_on_a_design_counts_its_later_passes_too(x):
    """Each fit saves 0.17, as above, and all of that is in its passes."""
    rates, started = flat_rates(design_pairs=(0.001, 0.101), design_passes=(0.091, 0.001)), []
    with gl.policy_context(rates=rates, gemv_min_flops="inf", xtwy_min_flops="inf"):
        for _ in range(6):
            gl.wls(x, Y)
            started.append(current_fleet().started)
    assert started == [False] * 5 + [True]


def test_explain_answers_as_the_call_does():
    with saving(0.13), gl.resident(X) as held:
        assert gl.explain(gl.gram, X).reason == "startup_cost"
        assert gl.explain(gl.gram, held).route == "gpu"


@pytest.mark.parametrize("seconds", [0.05, 0.12, 0.13, 0.6])
@pytest.mark.parametrize("declared_late", [False, True])
def test_a_replay_of_the_log_starts_cuda_at_the_same_call(seconds, declared_late, tmp_path):
    with saving(seconds, log=tmp_path / "log"):
        if declared_late:  # if the saving is large, the declaration itself then starts it
            gl.gram(X)
        with gl.resident(X) as held:
            for _ in range(10):
                gl.gram(held)
    replay = replayed(tmp_path / "log")
    assert replay.moves(gl.Policy()) == []
    assert bool(replay.moves(gl.Policy(mode="cpu"))) == (seconds > 0.1)
