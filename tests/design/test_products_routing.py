"""The router, the log and the commands know a design by its real work."""

import json
import math

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._cli import main
from gpu_linalg._cli.calibrate import timing
from gpu_linalg._cli.calibrate.design_probes import DESIGN_PROBES
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._facts import Machine
from gpu_linalg.policy._fitting import fit_rates
from gpu_linalg.policy._ops import DESIGN_RATES
from gpu_linalg.policy._profile_file import default_rates, read_profile
from tests.support.designs import KINDS, design_of, random_design
from tests.support.routes import ONE_SIMULATED, recorded

MACHINE = Machine("ready", 1, 2**36, 16, 0.0)


def bare_design(rows, levels, numbers=0):
    """It takes no memory."""
    factors = [Term((Margin(np.broadcast_to(np.uint16(0), rows), count, count),)) for count in levels]
    return design_of(rows, [Term((), np.broadcast_to(0.0, (rows, numbers)), numbers), *factors])


def work_of(function, *arguments):
    with gl.policy_context(mode="cpu"):
        return gl.explain(function, *arguments).work


def test_the_work_is_that_of_the_blocks():
    n = 10**6
    x = bare_design(n, [1000, 2000], numbers=3)
    square, product = work_of(gl.gram, x, (n,)), work_of(gl.matmul, x, (3003, 5))
    assert (square.design, square.dense_flops, square.flops) == ("design_pairs", 2 * n * 9, 2 * n * (9 + 3 + 2 * 3))
    assert (square.operand_bytes, square.result_bytes) == (n * (3 * 8 + 2 * 2 + 8), 8 * 3003**2)
    assert (product.design, product.dense_flops, product.flops) == ("design_passes", 2 * n * 15, 2 * n * 25)
    assert work_of(gl.matmul, x.T, x).design == "design_pairs"
    assert work_of(gl.gram, bare_design(n, [2, 3, 4, 5])).flops == work_of(gl.gram, bare_design(n, [120])).flops


def test_a_scattered_addition_costs_more_than_a_flop_of_blas():
    scattered = work_of(gl.gram, bare_design(10**7, [500] * 20))._replace(upload_bytes=0, download_bytes=0)
    as_if_dense = scattered._replace(design="", narrowest=20)
    for slow, quick in zip(
        *(predict(work, default_rates(), MACHINE) for work in (scattered, as_if_dense)), strict=True
    ):
        assert slow > 2 * quick


def test_wide_numbers_cost_about_what_they_do_alone():
    inside, alone = work_of(gl.gram, bare_design(10**6, [3], numbers=1000)), work_of(gl.gram, (10**6, 1000))
    np.testing.assert_allclose(*(predict(work, default_rates(), MACHINE) for work in (inside, alone)), rtol=0.4)


def test_the_automatic_route():
    def route(function, *arguments):
        return gl.explain(function, *arguments).route

    large = bare_design(10**7, [2, 5, 20, 50, 100, 300, 1000], numbers=10)
    with gl.testing.simulated_devices(), gl.policy_context(rates=default_rates().on_threads(2)):
        assert route(gl.gram, large, (10**7,)) == "gpu"
        assert route(gl.gram, bare_design(1000, [3, 5], numbers=2)) == "cpu"
        assert route(gl.matmul, bare_design(1000, [3, 5], numbers=2), (10,)) == "cpu"


def test_explain_foresees_the_record(route):
    x, _ = random_design(np.random.default_rng(0), 300, ["dense", "factor", "smooth", "sparse"])
    weights = np.ones(300)
    with route.active():
        foreseen, (_, record) = gl.explain(gl.gram, x, weights), recorded(gl.gram, x, weights)
    route.assert_took(record, "xtwx")
    assert (record.shape, record.layouts, record.resident) == ((x.shape, (300,)), ("design", "C"), (False, False))
    for field in ("route", "reason", "shape", "layouts", "flops", "kernel", "stripes", "bytes_out", "work"):
        assert getattr(foreseen, field) == getattr(record, field)


def test_a_resident_design_is_one_resident_operand():
    with ONE_SIMULATED.active(), gl.resident(gl.hstack([gl.factor([0, 1, 1]), np.ones(3)])) as x:
        _, record = recorded(gl.matmul, x.T, np.ones(3))
    assert (record.shape, record.resident, record.bytes_in) == (((3, 3), (3,)), (True, False), 24)


def test_try_gpu():
    x = gl.factor([0, 1, 1])
    with gl.policy_context(mode="cpu"):
        assert gl.try_gpu(gl.gram, x) is None
    with ONE_SIMULATED.active():
        np.testing.assert_array_equal(gl.try_gpu(gl.gram, x), np.diag([1, 2]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_right_result_passes_verification(kind):
    random = np.random.default_rng(0)
    x, _ = random_design(random, 200, [kind, "factor"], most_levels=5)
    w, a = random.standard_normal(200) * 10.0 ** random.integers(-3, 4, 200), random.standard_normal(x.shape[1:] * 2)
    with ONE_SIMULATED.active(), gl.policy_context(verify=1), gl.diagnostics.capture() as records:
        for function, *others in [(gl.gram, w), (gl.crossprod, x, w), (gl.matmul, a), (gl.quadratic_diag, a)]:
            function(x, *others)
    assert [(record.route, record.faults) for record in records] == [("gpu", ())] * 4


def test_a_profile_without_rates_for_designs_takes_the_default_ones(tmp_path):
    path = tmp_path / "old.toml"
    path.write_text("[rates]\ncpu_threads = 16\n[rates.xtwx.cpu]\nflop = 1e-9\n")
    assert [*map(read_profile(path).rates.of, DESIGN_RATES)] == [*map(default_rates().of, DESIGN_RATES)]


def test_a_calibration_of_designs_changes_their_rates_alone(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 1)
    monkeypatch.setattr(timing, "_settle", lambda: None)
    with gl.testing.simulated_devices():
        timings = list(timing.sweep([timing.Round(DESIGN_PROBES, 2000)], deadline=math.inf, most_bytes=2**30))
    assert {(each.record.route, each.record.resident[0]) for each in timings} == {
        ("cpu", False),
        ("gpu", False),
        ("gpu", True),
    }
    prior = default_rates()
    fitted = fit_rates([(t.record.work, t.trial.route, t.seconds) for t in timings], prior, name="", cpu_threads=16)
    assert {costs.op for costs in fitted.costs if costs != prior.of(costs.op)} == set(DESIGN_RATES)


@pytest.mark.slow
def test_the_report_names_a_design_that_is_uploaded_again_and_again(tmp_path, capsys):
    log, n = tmp_path / "calls.jsonl", 200_000
    x = gl.hstack([gl.factor(np.arange(n) % 200), np.ones((n, 6))])
    with ONE_SIMULATED.active(), gl.policy_context(log=log):
        for _ in range(5):
            x.T @ np.ones(n)
    assert json.loads(log.read_text().splitlines()[-1])["work"]["design"] == "design_passes"
    assert main(["report", str(log)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "design float64" in text
    assert "uploaded a 9.8 MB design" in text
