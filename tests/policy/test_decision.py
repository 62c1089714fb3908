from dataclasses import replace

import pytest

from gpu_linalg.diagnostics._reasons import MEANINGS
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._decision import decide
from gpu_linalg.policy._profile_file import default_rates
from tests.policy.examples import LARGE, NOT_STARTED, READY, TINY, product

RATES = default_rates()


def outcome(work, machine=READY, profile=RATES, **fields):
    decision = decide(work, Policy(**fields), machine, profile)
    assert decision.reason in MEANINGS
    predicted = (None, None) if work.empty or not work.supported else predict(work, profile, machine)
    assert fields.get("deterministic") or (decision.cpu_seconds, decision.gpu_seconds) == predicted
    return decision.route, decision.reason


@pytest.mark.parametrize("mode", ["auto", "cpu", "gpu"])
def test_empty_and_unsupported_work_stays_on_the_cpu(mode):
    assert outcome(LARGE._replace(empty=True, supported=False), mode=mode) == ("cpu", "empty")
    assert outcome(LARGE._replace(supported=False), mode=mode) == ("cpu", "unsupported_type")


@pytest.mark.parametrize("mode", ["auto", "cpu", "gpu"])
def test_an_operation_without_a_gpu_route_stays_on_the_cpu(mode):
    work = LARGE._replace(op="pstrf", supported=False)
    assert outcome(work, mode=mode, gemm_min_flops=0) == ("cpu", "no_gpu_route")


def test_modes_ignore_thresholds():
    assert outcome(LARGE, mode="cpu", gemm_min_flops=0) == ("cpu", "mode_cpu")
    assert outcome(TINY, mode="gpu", gemm_min_flops="inf") == ("gpu", "mode_gpu")
    assert outcome(TINY, NOT_STARTED, mode="gpu") == ("start", "mode_gpu")


@pytest.mark.parametrize("obstacle", ["no_device", "forked", "device_failed", "does_not_fit"])
def test_an_obstacle_is_named_only_if_the_gpu_was_wanted(obstacle):
    machine = READY._replace(room=1) if obstacle == "does_not_fit" else NOT_STARTED._replace(state=obstacle)
    assert outcome(TINY, machine, mode="gpu") == ("none", obstacle)
    assert outcome(LARGE, machine) == outcome(TINY, machine, gemm_min_flops=0) == ("cpu", obstacle)
    assert outcome(TINY, machine) == outcome(LARGE, machine, gemm_min_flops="inf") == ("cpu", "below_threshold")


def test_an_exact_fit_is_enough():
    assert outcome(LARGE, READY._replace(room=LARGE.least_bytes)) == ("gpu", "predicted_faster")


def test_numbers_are_final():
    assert outcome(TINY, gemm_min_flops=TINY.flops) == ("gpu", "above_threshold")
    assert outcome(LARGE, gemm_min_flops=LARGE.flops + 1) == ("cpu", "below_threshold")
    assert outcome(TINY, NOT_STARTED, gemm_min_flops=0) == ("start", "above_threshold")


@pytest.mark.parametrize(
    ("op", "follows"),
    [
        *((op, True) for op in ("batched_gemm", "xtwx", "xtwy", "quadratic_diag")),
        *((op, True) for op in ("linear", "gather_gemm", "conv", "conv_backward_data", "conv_backward_filter")),
        *((op, False) for op in ("gemv", "trsm", "potrf", "potrs", "map", "reduce")),
    ],
)
def test_which_thresholds_follow_that_of_gemm(op, follows):
    work = TINY._replace(op=op)
    assert outcome(work, gemm_min_flops=0)[0] == ("gpu" if follows else "cpu")
    assert outcome(work, gemm_min_flops="inf", **{f"{op}_min_flops": 0})[0] == "gpu"


@pytest.mark.parametrize("op", ["xtwx", "xtwy"])
def test_weighted_products_must_have_the_rows_too(op):
    work = TINY._replace(op=op)
    assert outcome(work, xtwx_min_rows=8) == ("gpu", "above_threshold")
    assert outcome(work, xtwx_min_rows=9, gemm_min_flops=0)[0] == "cpu"
    assert outcome(work, xtwx_min_rows=8, gemm_min_flops="inf")[0] == "cpu"
    thresholds = decide(work, Policy(gemm_min_flops=5), READY, RATES).thresholds
    assert thresholds == (("gemm_min_flops", 5), ("xtwx_min_rows", "auto"))


def test_cuda_starts_once_the_savings_pay_for_it():
    cpu, gpu = predict(LARGE, RATES, NOT_STARTED)
    missing = RATES.startup_seconds - (cpu - gpu)
    assert outcome(LARGE, NOT_STARTED._replace(forgone=missing * 0.99)) == ("cpu", "startup_cost")
    assert outcome(LARGE, NOT_STARTED._replace(forgone=missing * 1.01)) == ("start", "predicted_faster")
    assert outcome(TINY, NOT_STARTED._replace(forgone=100.0)) == ("cpu", "below_threshold")
    assert outcome(LARGE, NOT_STARTED, deterministic=True) == ("start", "predicted_faster")


def test_a_deterministic_route_is_the_same_before_and_after_cuda_starts():
    gemm = RATES.of("gemm")
    quick_card = replace(RATES, costs=(gemm._replace(gpu=gemm.gpu._make(cost / 10 for cost in gemm.gpu)),))
    borderline = product(256, 256, 256)
    assert outcome(borderline, READY, quick_card)[0] == "gpu"
    assert outcome(borderline, NOT_STARTED, deterministic=True)[0] == "cpu"
    assert outcome(borderline, READY, quick_card, deterministic=True)[0] == "cpu"
    assert outcome(LARGE, READY, quick_card, deterministic=True)[0] == "gpu"


def test_a_matrix_vector_product_pays_only_when_resident():
    assert outcome(product(10**6, 256, 1, op="gemv"))[0] == "cpu"
    assert outcome(product(10**6, 256, 1, op="gemv", resident=True))[0] == "gpu"
