"""cuBLAS stands in while the fused kernel compiles: a simulated device, with real programs on mock bindings."""

import dataclasses
import threading
from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.cuda import compiler
from gpu_linalg._backends.device.compiling import EARLY, ON_DEMAND, waiting_for_kernels
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, only
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._background import finish_jobs
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._ops.cross.fused import CROSS
from gpu_linalg._ops.design.device.tabulate import TABULATE
from tests.cards import mock_bindings
from tests.cards.samples import HOPPER_CARD
from tests.robustness.helpers import run_program, whole
from tests.support.routes import recorded

pytest.importorskip("cuda.bindings.driver")

X, WEIGHTS = whole(100, 40), whole(100)
COMPILING = "a faster kernel is still compiling"


def fused_in_numpy(x, y, weights, out, scratch, add):
    out[...] = x.T * (1 if weights is None else weights) @ (x if y is None else y) + (out if add else 0)


class Compiler:
    """Compiles nothing until it is let go."""

    def __init__(self):
        self.may_end, self.builds, self.error = threading.Event(), [], None
        self.fused_runs = 0

    def __call__(self, source, name, headers, options, as_ptx):
        self.builds.append((name, options))
        assert self.may_end.wait(60)
        if self.error:
            raise self.error
        return b"code"

    def finish(self):
        self.may_end.set()
        finish_jobs()

    def finish_soon(self):
        threading.Timer(0.1, self.may_end.set).start()

    def new_process(self):
        from gpu_linalg._backends.cuda.modules import Programs

        self.programs = Programs(HOPPER_CARD._replace(driver="13.0"), None)
        current_fleet().plans.clear()


@pytest.fixture
def nvrtc(monkeypatch):
    mock, simulated_launch = Compiler(), SimulatedRoutines.launch

    def run(*arguments):
        mock.fused_runs += 1
        fused_in_numpy(*arguments)

    def launch(routines, kernel, *arguments):
        if kernel is CROSS:
            list(kernel.launches(mock.programs.of(kernel), *arguments))
            kernel = dataclasses.replace(kernel, in_numpy=run)
        simulated_launch(routines, kernel, *arguments)

    mock_bindings.install(monkeypatch)
    monkeypatch.delenv(ON_DEMAND)
    monkeypatch.setattr(compiler, "_compile", mock)
    monkeypatch.setattr(SimulatedRoutines, "launch", launch)
    with gl.testing.simulated_devices(2), gl.policy_context(mode="gpu", devices="0"):
        mock.new_process()
        yield mock
        mock.finish()


def kernel_of(x=X):
    result, record = recorded(gl.gram, x, WEIGHTS)
    np.testing.assert_array_equal(result, X.T * WEIGHTS @ X)
    assert (record.route, record.faults) == ("gpu", ())
    return record.kernel


def is_fused(kernel):
    return kernel.startswith("fused kernel") and COMPILING not in kernel


@pytest.mark.parametrize("resident", [False, True])
def test_a_loop_moves_on_to_the_kernel_once_it_is_ready(nvrtc, resident):
    with gl.resident(X.copy()) as held:
        x = held if resident else X
        assert all(kernel_of(x).endswith(f"gemm ({COMPILING})") for _ in range(3))
        assert nvrtc.fused_runs == 0
        nvrtc.finish()
        for _ in range(3):
            before = nvrtc.fused_runs
            assert is_fused(kernel_of(x))
            assert nvrtc.fused_runs > before
        assert any(plan.replay for plan in current_fleet().plans.values())


def test_a_sum_may_change_kernels_between_its_stripes(nvrtc, monkeypatch):
    gemm = SimulatedRoutines.gemm
    monkeypatch.setattr(SimulatedRoutines, "gemm", lambda *arguments: (gemm(*arguments), nvrtc.finish()))
    x = np.tile(X, (30, 1))
    with gl.policy_context(memory_limit=x.nbytes // 2):
        result, record = recorded(gl.gram, x)
    np.testing.assert_array_equal(result, x.T @ x)
    first, second = record.kernel.split("), ")
    assert COMPILING in first
    assert is_fused(second)


def test_a_designs_kernels_are_compiled_side_by_side_and_only_once(nvrtc):
    nvrtc.finish_soon()
    nvrtc.programs.of(TABULATE).function("clear", only("clear"))
    nvrtc.finish()
    asked = sorted(options[-1] for _, options in nvrtc.builds)
    assert asked == sorted(f"-DWITH_{function.upper()}=1" for function in TABULATE.together)
    nvrtc.new_process()
    for function in TABULATE.together:
        nvrtc.programs.of(TABULATE).function(function, only(function))
    assert len(nvrtc.builds) == len(asked)


def test_no_device_of_several_waits(nvrtc):
    with gl.policy_context(devices="all"):
        assert kernel_of().endswith(f"gemm ({COMPILING})")
        nvrtc.finish()
        assert is_fused(kernel_of())


@pytest.mark.parametrize(
    "setting", [lambda: gl.policy_context(deterministic=True), waiting_for_kernels], ids=["deterministic", "doctor"]
)
def test_some_calls_wait(nvrtc, setting):
    nvrtc.finish_soon()
    with setting():
        assert is_fused(kernel_of())


def test_so_do_the_calls_of_tests_and_benchmarks(nvrtc, monkeypatch):
    monkeypatch.setenv(ON_DEMAND, "1")
    nvrtc.programs.begin_early()
    nvrtc.finish_soon()
    assert is_fused(kernel_of())
    assert {name for name, _ in nvrtc.builds} == {"cross.cu"}


def test_a_replay_waits_since_its_record_names_the_kernel(nvrtc):
    nvrtc.may_end.set()
    kernel_of()
    finish_jobs()
    kernel_of()
    plans = current_fleet().plans.copy()
    nvrtc.new_process()
    current_fleet().plans.update(plans)
    for path in compiler.platformdirs.user_cache_path("gpu-linalg").rglob("*.cubin"):
        path.unlink()
    for plan in plans.values():
        plan.replay[0]._recordings.clear()  # as for arrays at new addresses
    nvrtc.may_end.clear()
    nvrtc.finish_soon()
    before = nvrtc.fused_runs
    assert is_fused(kernel_of())
    assert nvrtc.fused_runs > before


def test_the_start_compiles_the_usual_kernel_and_the_next_process_nothing(nvrtc):
    nvrtc.programs.begin_early()
    nvrtc.finish()
    assert {name for name, _ in nvrtc.builds} == {"convert.cu", "map.cu", "reduce.cu", "cross.cu", "mirror.cu"}
    nvrtc.builds.clear()
    nvrtc.may_end.clear()
    nvrtc.new_process()
    nvrtc.programs.begin_early()
    assert is_fused(kernel_of())
    assert nvrtc.builds == []


@pytest.mark.parametrize("answer", ["an error", "a relative path"])
def test_a_user_without_a_home_folder_gets_the_kernel_and_no_cache(nvrtc, monkeypatch, tmp_path, answer):
    def cache_path(name, appauthor):
        if answer == "an error":
            raise RuntimeError("could not determine the home directory")
        return Path("~/.cache", name)

    monkeypatch.setattr(compiler.platformdirs, "user_cache_path", cache_path)
    monkeypatch.chdir(tmp_path)
    nvrtc.programs.begin_early()
    nvrtc.finish()
    assert is_fused(kernel_of())
    assert not any(tmp_path.iterdir())


def test_a_failure_in_the_background_reaches_the_record(nvrtc):
    nvrtc.error = KernelUnavailable("NVRTC could not compile cross.cu")
    assert COMPILING in kernel_of()
    nvrtc.finish()
    assert all("gemm (NVRTC could not compile cross.cu; to mend it" in kernel_of() for _ in range(2))


@pytest.mark.gpu
@pytest.mark.slow
def test_on_a_real_card(tmp_path):
    run_program("first_fit", "moves_on_to_the_kernel", XDG_CACHE_HOME=str(tmp_path))


@pytest.mark.gpu
@pytest.mark.slow
def test_a_process_that_ends_at_once_leaves_the_usual_kernels_whole(tmp_path):
    run_program("first_fit", "ends_at_once", XDG_CACHE_HOME=str(tmp_path))
    stored = list((tmp_path / "gpu-linalg" / "kernels").iterdir())
    assert len(stored) == len(EARLY) + 1  # and the trial of `convert`
    assert all(compiler._read(path) for path in stored)
