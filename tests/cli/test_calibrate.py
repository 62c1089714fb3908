import itertools
import json
import math
import time

import numpy as np
import pytest

import gpu_linalg as gl
from benchmarks import routing, routing_cases
from benchmarks.routing_scores import Timed, automatic, best_threshold, corrected, score
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._cli import main
from gpu_linalg._cli.calibrate import machine as calibrate_machine
from gpu_linalg._cli.calibrate import timing as calibrate_timing
from gpu_linalg._cli.calibrate.crossovers import crossover
from gpu_linalg._cli.calibrate.probes import CORE_PROBES, PROBES, probe_of_each_op
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._ops import OPS
from gpu_linalg.policy._profile_file import default_rates, read_profile
from gpu_linalg.policy._profiles import forget_rates
from tests.diagnostics.samples import READY, gram_work, record
from tests.policy.made_up import flat_rates

FULL_SIZES = calibrate_machine.SIZES


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(calibrate_machine, "SIZES", (1_000, 8_000))
    monkeypatch.setattr(calibrate_machine, "SECONDS", 1e6)
    monkeypatch.setattr(calibrate_timing, "_MOST_REPEATS", 1)
    monkeypatch.setattr(calibrate_timing, "_settle", lambda: None)
    yield
    forget_rates()


@pytest.fixture
def devices():
    with gl.testing.simulated_devices(count=2) as devices:
        yield devices


def profile_in_use():
    return gl.explain(gl.gram, (1000, 10)).profile


def test_every_operation_has_a_probe():
    assert probe_of_each_op().keys() == OPS.keys()


@pytest.mark.slow
def test_the_cached_calibration_is_used_from_then_on(devices, capsys):
    assert profile_in_use() == "estimate for simulated"
    assert main(["calibrate"]) == 0
    assert profile_in_use() == "calibration of simulated"
    assert devices[0].allocated == devices[1].commands == 0
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[0] for line in lines if "flops" in line or "never" in line} == OPS.keys()


@pytest.mark.slow
def test_output_leaves_the_cache_and_the_log_alone(devices, tmp_path):
    output, log = tmp_path / "new" / "my profile.toml", tmp_path / "calls.jsonl"
    with gl.policy_context(log=log):
        assert main(["calibrate", "--output", str(output)]) == 0
    profile = read_profile(output)
    assert (profile.machine["card"], profile.machine["memory"]) == ("simulated", 64 * 2**20)
    # A simulated call takes far longer than a real card's, which the fit has to notice.
    assert profile.rates.of("trsm").gpu != default_rates().of("trsm").gpu
    assert profile.rates.of("conv").gpu != default_rates().of("conv").gpu
    assert profile.rates.types["float16"].converted_byte != default_rates().types["float16"].converted_byte
    assert profile_in_use() == "estimate for simulated"
    assert not log.exists()
    assert main(["calibrate", "--output", str(output)]) == 0


@pytest.mark.parametrize("content", ['mode = "gpu"\n', '{"kind": "call"}\n'])
def test_only_a_calibration_is_overwritten(devices, tmp_path, capsys, content):
    output = tmp_path / "mine"
    output.write_text(content)
    assert main(["calibrate", "--output", str(output)]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert output.read_text() == content


@pytest.mark.parametrize("name", [".", "file/profile.toml"])
def test_an_impossible_output_is_refused_before_measuring(devices, tmp_path, capsys, name):
    (tmp_path / "file").touch()
    assert main(["calibrate", "--output", str(tmp_path / name)]) == 1
    assert "cannot write" in capsys.readouterr().err
    assert devices[0].commands == 0


def test_without_a_gpu_it_points_to_the_doctor(capsys):
    with gl.testing.simulated_devices(count=0):
        assert main(["calibrate"]) == 1
    assert "gpu-linalg doctor" in capsys.readouterr().err


def test_mode_cpu_touches_no_device(devices, capsys):
    with gl.policy_context(mode="cpu"):
        assert main(["calibrate"]) == 1
    assert "GPU_LINALG_MODE=auto" in capsys.readouterr().err
    assert devices[0].commands == 0


@pytest.mark.filterwarnings("ignore:GPU 0 is set aside")
def test_a_lost_device_leaves_no_profile(devices, tmp_path, capsys):
    devices[0].fail(after=100)
    assert main(["calibrate", "--output", str(tmp_path / "profile.toml")]) == 1
    assert "GPU 0" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_samples_keep_within_a_small_card():
    with gl.testing.simulated_devices(memory=2**20), calibrate_machine.started_gpu() as bench:
        samples = calibrate_machine.take_samples(bench, (1_000, 30_000, 10**10), math.inf)
    assert 200_000 < max(work.operand_bytes + work.result_bytes for work, _, _ in samples) < 2**20
    for op in OPS:
        assert {route for work, route, _ in samples if work.op == op} == {"cpu", "gpu"}
        assert {work.upload_bytes < work.operand_bytes for work, _, _ in samples if work.op == op} == {False, True}


def test_a_call_that_would_pass_the_deadline_is_left_out(devices, monkeypatch):
    def taking_a_tenth_of_a_second(trial, arrays):
        return calibrate_timing.Timing(trial, None, 0.1, None)

    monkeypatch.setattr(calibrate_timing, "_time", taking_a_tenth_of_a_second)
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)

    def sizes_timed(deadline):
        rounds = [calibrate_timing.Round(PROBES[1:2], entries) for entries in (1_000, 2_000, 20_000)]
        timings = calibrate_timing.sweep(rounds, deadline=deadline, most_bytes=2**30)
        return {timing.trial.entries for timing in timings}

    assert sizes_timed(100) == {1_000, 2_000, 20_000}
    assert sizes_timed(1) == {1_000, 2_000}
    assert sizes_timed(0) == set()


def test_the_rest_follows_one_size_behind_the_core_until_the_time_is_up(devices, monkeypatch):
    clock, timed, count = [0.0], [], 3 * (2 * len(CORE_PROBES) + len(PROBES)) + 10

    def ticking(trial, arrays):
        clock[0] += 0.01
        timed.append(("core" if trial.probe in CORE_PROBES else "rest", trial.entries))
        return calibrate_timing.Timing(trial, record(), 0.0, None)

    monkeypatch.setattr(calibrate_timing, "_time", ticking)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with calibrate_machine.started_gpu() as bench:
        calibrate_machine.take_samples(bench, (1_000, 2_000, 3_000, 4_000), deadline=(count - 0.5) / 100)
    assert len(timed) == count
    rounds = [each for each, _ in itertools.groupby(timed)]
    assert rounds == [("core", 1_000), ("core", 2_000), ("rest", 1_000), ("core", 3_000), ("rest", 2_000)]


def test_without_nvrtc_float16_and_the_layers_keep_their_rates(devices, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: "absent" * (library == "NVRTC"))
    with calibrate_machine.started_gpu() as bench:
        rates = calibrate_machine.fit(bench, calibrate_machine.take_samples(bench, (1_000,), math.inf))
    before = calibrate_machine.uncalibrated_rates(bench).on_threads(bench.cpu_threads)
    assert (rates.of("conv"), rates.types["float16"]) == (before.of("conv"), before.types["float16"])
    assert rates.types["float32"] != before.types["float32"]


def test_sizes_that_were_not_reached_follow_the_typical_slowdown(devices, monkeypatch):
    def taking(trial, arrays):
        work = gl.explain(trial.probe.function, *arrays).work
        slowdown = 30 if work.op == "gesv" else 3
        return calibrate_timing.Timing(trial, record(work=work), slowdown * on_the_cpu(work, prior), None)

    def on_the_cpu(work, rates):
        return predict(work, rates, READY._replace(cpu_threads=bench.cpu_threads))[0]

    probes = [probe for probe in PROBES if probe.function in (gl.matmul, gl.solve) and probe.dtype == "float64"]
    monkeypatch.setattr(calibrate_timing, "_time", taking)
    monkeypatch.setattr(calibrate_machine, "SIZES", FULL_SIZES)
    with calibrate_machine.started_gpu() as bench:
        prior, rounds = calibrate_machine.uncalibrated_rates(bench), [calibrate_timing.Round(probes, FULL_SIZES[1])]
        timings = calibrate_timing.sweep(rounds, deadline=math.inf, most_bytes=2**30)
        samples = [(each.record.work, "cpu", each.seconds) for each in timings if each.trial.route == "cpu"]
    rates = calibrate_machine.fit(bench, samples)
    for function in gl.matmul, gl.solve:
        large = gl.explain(function, (3000, 3000), (3000, 3000 if function is gl.matmul else 1)).work
        assert on_the_cpu(large, rates) / on_the_cpu(large, prior) == pytest.approx(3, rel=0.3)


def test_a_matrix_vector_product_crosses_over_only_when_resident():
    probe, card = probe_of_each_op()["gemv"], Simulator(0, 2**20, 0).card
    assert crossover(probe, card, default_rates(), 10**9, resident=False) is None
    assert 10**5 < crossover(probe, card, default_rates(), 10**9, resident=True).flops < 10**8


def test_the_benchmark_has_enough_calls_and_none_of_the_calibration():
    def calls(probes, sizes):
        return {(probe.function, probe.shapes(size)) for probe in probes for size in sizes}

    cases = calls(routing_cases.CASES, routing_cases.SIZES)
    assert 2 * len(cases) >= 200
    assert not cases & calls(PROBES, FULL_SIZES)
    assert {case.bind(1).op for case in routing_cases.CASES} == OPS.keys()


def test_scores_are_against_the_better_route():
    times = [(10, 1e-5, 9e-5), (100, 4e-3, 2e-3), (1000, 8e-2, 1e-2)]
    calls = [Timed("", gram_work(rows, 10), READY, cpu, gpu) for rows, cpu, gpu in times]
    on_cpu, on_gpu = score(calls, lambda call: False), score(calls, lambda call: True)
    assert (on_cpu.geometric_mean, on_cpu.worst, on_cpu.wrong) == pytest.approx((16 ** (1 / 3), 8, 2))
    assert (on_gpu.geometric_mean, on_gpu.worst, on_gpu.wrong) == pytest.approx((9 ** (1 / 3), 1, 1))
    assert best_threshold(calls) == calls[1].work.flops
    assert (on_cpu.bad_share, on_gpu.bad_share) == (1, 0)


def test_the_benchmark_scores_the_route_that_corrections_settle_on():
    rates, call = flat_rates(xtwx=(0.02, 0.01)), Timed("", gram_work(1000, 10), READY, cpu=0.02, gpu=0.05)
    rules = automatic(rates), corrected(rates, 3), corrected(rates, 4)
    assert [score([call], rule).geometric_mean for rule in rules] == pytest.approx([2.5, 2.5, 1])
    assert score([call._replace(settled="gpu")], corrected(rates, 4)).geometric_mean == pytest.approx(2.5)


@pytest.mark.slow
@pytest.mark.parametrize("calibration", ["fresh", "cached"])
def test_the_benchmark_replays_without_a_gpu(tmp_path, capsys, monkeypatch, calibration):
    monkeypatch.setattr(routing_cases, "SIZES", (3_000,))
    run, profile = tmp_path / "run.json", tmp_path / "profile.toml"
    with gl.testing.simulated_devices():
        if calibration == "cached":
            main(["calibrate"])
            capsys.readouterr()
        assert routing.main(["--json", str(run), *["--calibrate"] * (calibration == "fresh")]) == 0
    measured = capsys.readouterr().out
    assert "auto, calibration of simulated" in measured
    assert "auto, estimate for simulated" in measured
    assert "auto, the estimate after 30 calls" in measured
    assert len(json.loads(run.read_text())["calls"]) == 2 * len(routing_cases.CASES)
    assert routing.main(["--replay", str(run), "--save-profile", str(profile)]) == 0
    assert capsys.readouterr().out == measured
    assert read_profile(profile).rates.name == "reference rates for simulated"


@pytest.mark.slow
def test_the_benchmark_fails_on_a_wrong_result(capsys, monkeypatch):
    monkeypatch.setattr(routing_cases, "SIZES", (3_000,))
    monkeypatch.setattr(SimulatedRoutines, "trsm", lambda *arguments, **keywords: None)
    with gl.testing.simulated_devices():
        assert routing.main([]) == 1
    assert "results differ for trsm" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.gpu
def test_calibrating_a_real_gpu():
    assert main(["calibrate"]) == 0
    record = gl.explain(gl.matmul, np.ones((4, 4)), (4, 4))
    assert record.profile.startswith("calibration of")
    assert record.predicted["cpu"] < record.predicted["gpu"]
