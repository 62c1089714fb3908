"""What is priced is what runs, on simulated devices that are given other cards' attributes."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends.cuda import link
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._cli import main
from gpu_linalg._memory.fleet import Fleet, replaced_by
from gpu_linalg._plan import router
from gpu_linalg.policy._cards import pcie_rate
from tests.policy.examples import A100, H200, RTX_4090, T4
from tests.support.routes import recorded

MEMORY = 2**28


@contextmanager
def cards(*models, memory=MEMORY, **policy):
    simulators = [Simulator(ordinal, memory, ordinal) for ordinal in range(len(models))]
    for simulator, card in zip(simulators, models, strict=True):
        simulator.card = card._replace(memory=memory)
    with replaced_by(Fleet(simulators)), gl.policy_context(**policy):
        yield simulators


@pytest.fixture(autouse=True)
def _sixteen_threads(monkeypatch):
    monkeypatch.setattr(router, "cpu_threads", lambda: 16)


def whole_numbers(*shape, dtype=np.float64):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def test_auto_runs_on_the_one_card_that_it_priced(monkeypatch):
    monkeypatch.setattr(router, "cpu_threads", lambda: 1)
    a = whole_numbers(600, 600)
    with cards(H200):
        alone = gl.explain(gl.matmul, a, a)
    with cards(*[H200] * 8):
        product, record = recorded(gl.matmul, a, a)
    assert (record.reason, record.devices, record.predicted) == ("predicted_faster", (0,), alone.predicted)
    assert (record.machine.cards, record.machine.cards_used) == (8, 1)
    assert_array_equal(product, a @ a)


@pytest.mark.parametrize("policy", [{"mode": "gpu"}, {"gemm_min_flops": 0}], ids=["mode", "threshold"])
def test_a_call_that_is_sent_to_all_cards_is_priced_for_all(policy):
    a = whole_numbers(200, 200)
    with cards(H200, **policy):
        alone = gl.explain(gl.matmul, a, a)
    with cards(*[H200] * 8, **policy):
        record = recorded(gl.matmul, a, a)[1]
    assert len(record.devices) == record.machine.cards_used == 8
    assert record.predicted["gpu"] > 2 * alone.predicted["gpu"]


@pytest.mark.parametrize("mode", ["auto", "gpu"])
@pytest.mark.parametrize("models", [[H200] * 8, [RTX_4090, T4, A100]], ids=["equal", "unlike"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (gl.matmul, [(3000, 3000), (3000, 3000)]),
        (gl.matmul, [(2, 3000, 3000), (2, 3000, 3000)]),
        (gl.gram, [(200_000, 1000)]),
        (gl.gram, [(4_000_000, 256)]),
        (gl.cholesky, [(3000, 3000)]),
    ],
    ids=["product", "stack", "gram", "tall gram", "cholesky"],
)
def test_as_many_cards_are_planned_as_priced(mode, models, function, shapes):
    with cards(*models, mode=mode):
        record = gl.explain(function, *shapes)
    assert record.route == "gpu"
    assert len(record.devices) == record.machine.cards_used


def test_auto_takes_the_fastest_card_for_the_type(monkeypatch):
    monkeypatch.setattr(router, "cpu_threads", lambda: 1)
    with cards(RTX_4090, A100):
        for dtype, ordinal in ((np.float32, 0), (np.float64, 1)):
            a = whole_numbers(400, 400, dtype=dtype)
            assert recorded(gl.matmul, a, a)[1].devices == (ordinal,)


def test_auto_passes_over_a_card_that_is_full(monkeypatch):
    monkeypatch.setattr(router, "cpu_threads", lambda: 1)
    a = whole_numbers(600, 600)
    simulators = [Simulator(0, 1024, 0), Simulator(1, MEMORY, 1)]
    with replaced_by(Fleet(simulators)):
        product, record = recorded(gl.matmul, a, a)
    assert (record.route, record.devices) == ("gpu", (1,))
    assert_array_equal(product, a @ a)


@pytest.mark.parametrize("form", ["product", "transposed", "solve"])
def test_a_resident_operand_that_is_sent_again_is_priced(form):
    a = whole_numbers(120, 120) + 500 * np.eye(120)
    with cards(*[H200] * 4, mode="gpu"), gl.resident(a) as left, gl.resident(a.copy()) as right:
        call = {
            "product": (gl.matmul, left, right),
            "transposed": (gl.matmul, left.T, right.T),
            "solve": (gl.solve_triangular, left, right),
        }[form]
        recorded(*call)
        foreseen, record = gl.explain(*call), recorded(*call)[1]
    work = record.work
    assert work.upload_bytes + 3 * work.shared_bytes == foreseen.bytes_in == record.bytes_in >= 4 * a.nbytes


@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 0.81), (np.float64, 0.06)])
@pytest.mark.parametrize("is_resident", [False, True])
def test_unlike_cards_share_rows_by_their_speed_in_the_type(dtype, share, is_resident):
    x = whole_numbers(4000, 8, dtype=dtype)
    with cards(A100, RTX_4090, mode="gpu") as simulators:
        operand = gl.resident(x) if is_resident else x
        assert_array_equal(gl.matmul(operand, x[:8]), x @ x[:8])
        on_a100, on_rtx = (simulator.memory.peak for simulator in simulators)
    assert on_rtx / (on_a100 + on_rtx) == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("mode", ["auto", "gpu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_order_of_the_cards_changes_no_prediction(mode, dtype):
    a, predictions = np.broadcast_to(dtype(0), (4000, 4000)), []
    for models in ([A100, RTX_4090, T4], [T4, RTX_4090, A100]):
        with cards(*models, mode=mode):
            predictions.append(gl.explain(gl.matmul, a, a).predicted)
    assert predictions[0] == predictions[1]


@pytest.mark.parametrize("unknown", ["clock_hz", "float32_to_float64_ratio"])
def test_a_card_with_an_attribute_of_zero_takes_its_share(unknown):
    x = whole_numbers(400, 8)
    with cards(A100, A100._replace(**{unknown: 0}), mode="gpu"), gl.resident(x) as held:
        result, record = recorded(gl.gram, held)
    assert record.devices == (0, 1)
    assert_array_equal(result, x.T @ x)


@pytest.mark.parametrize(("devices", "threads"), [("0", 12), ("0,1,2,3", 4 * 8), ("all", 8 * 4)])
def test_the_cores_are_divided_among_the_selected_cards(monkeypatch, devices, threads):
    def staging_threads():
        return {thread for thread in threading.enumerate() if thread.name == "gpu_linalg staging"}

    monkeypatch.setattr(link, "usable_cores", lambda: 32)
    monkeypatch.setattr(Simulator, "link", Simulator.link._replace(threads=link.link_for(1).threads))
    before = staging_threads()
    with cards(*[H200] * 8, mode="gpu", devices=devices):
        gl.gram(np.ones((8000, 8)))
        assert len(staging_threads() - before) == threads


def test_explaining_a_fit_counts_the_upload_of_x(capsys):
    with cards(H200, memory=2**24):
        record = gl.explain(gl.wls, (2_000_000, 256), (2_000_000,))
    assert record.bytes_in >= 4_096_000_000
    assert record.predicted["gpu"] > 4.096 / 64
    assert main(["explain", "wls", "2Mx256", "2M", "--profile", "h200"]) == 0
    assert "4.1 GB up" in capsys.readouterr().out
    assert main(["explain", "wls", "2Mx256", "2M", "--profile", "h200", "--resident"]) == 0
    assert "0 B up" in capsys.readouterr().out


def fit_on(card, x, function=gl.wls):
    """The foreseen route, those of the passes over X, and the bytes that went up."""
    y = x @ np.arange(x.shape[1])
    with cards(card), gl.diagnostics.capture() as records:
        before, foreseen = gl.diagnostics.summary().bytes_in, gl.explain(gl.wls, x, y)
        beta = function(x, y)
        uploaded = gl.diagnostics.summary().bytes_in - before
    if beta is not None:
        assert_allclose(beta, np.arange(x.shape[1]), atol=1e-9)
    return foreseen.route, {record.route for record in records if len(x) in record.shape[0]}, uploaded


@pytest.mark.parametrize("tried", [False, True])
def test_a_fit_uploads_x_if_that_pays_over_all_its_passes(tried):
    x = whole_numbers(100_000, 40)
    function = (lambda *operands: gl.try_gpu(gl.wls, *operands)) if tried else gl.wls

    def is_too_slow_for_gram_alone(card):
        with cards(card):
            return gl.explain(gl.gram, x).route == "cpu"

    fastest_first = (A100._replace(link_bytes_per_second=rate * 1e9) for rate in range(30, 4, -1))
    middling = next(filter(is_too_slow_for_gram_alone, fastest_first))
    foreseen, routes, uploaded = fit_on(middling, x, function)
    assert (foreseen, routes) == ("gpu", {"gpu"})
    assert x.nbytes <= uploaded < 1.2 * x.nbytes
    slow_link = A100._replace(link_bytes_per_second=pcie_rate(3, 1))
    assert fit_on(slow_link, x, function) == ("cpu", {"none" if tried else "cpu"}, 0)
