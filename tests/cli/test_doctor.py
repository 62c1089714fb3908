import importlib
import re
import sys

import pytest

import gpu_linalg as gl
from gpu_linalg._backends import native_files
from gpu_linalg._backends.device import native_staging
from gpu_linalg._backends.errors import DeviceLost
from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._backends.host import native as loops
from gpu_linalg._backends.simulated import device as simulated
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._cli import main
from gpu_linalg._cli.doctor import cuda, native
from gpu_linalg.policy._current import forget_policy
from gpu_linalg.policy._ops import OPS
from gpu_linalg.policy._profile_file import default_rates
from gpu_linalg.policy._profiles import calibration_path, forget_rates, write_profile
from gpu_linalg.policy._values import SETTINGS
from tests.policy.examples import CONSUMER_CARD

self_test = importlib.import_module("gpu_linalg._cli.doctor.self_test")  # its package has a function of this name
ABSENT = OSError("no such library")
needs_cuda_platform = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA to check")


def loader(outcome):
    def load():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return load


@pytest.fixture
def self_test_entries():
    """Few, for the tests of the other findings."""
    return 5000


at_full_size = pytest.mark.parametrize("self_test_entries", [self_test._ENTRIES])


@pytest.fixture
def doctor(capsys, monkeypatch, self_test_entries):
    """Runs it on a described machine, and gives its lines with single spaces."""
    monkeypatch.setattr(self_test, "_ENTRIES", self_test_entries)

    def run(status, *, gpus=0, driver=ABSENT, cublas=ABSENT, cusolver=ABSENT, nvrtc=ABSENT, cudnn=ABSENT, **variables):
        loaded = {"driver": driver, "cublas": cublas, "cusolver": cusolver, "nvrtc": nvrtc, "cudnn": cudnn}
        for name, outcome in loaded.items():
            monkeypatch.setattr(cuda, f"{name}_version", loader(outcome))
        monkeypatch.setattr(cuda, "_capabilities", list)
        monkeypatch.setattr(cuda.metadata, "version", lambda name: "1.0")
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        forget_policy()
        with gl.testing.simulated_devices(count=gpus):
            assert main(["doctor"]) == status
        return re.sub(" +", " ", capsys.readouterr().out)

    yield run
    forget_rates()


@pytest.mark.slow
@at_full_size
def test_a_machine_without_a_gpu_is_healthy(doctor):
    text = doctor(0)
    assert all(f"{op} on the CPU passed" in text for op in OPS)
    assert all(re.search(rf"^ {field} \S+ \(default\)$", text, re.MULTILINE) for field in SETTINGS)
    assert text.endswith("No problem found. Calls run on the CPU.\n")


@pytest.mark.slow
@at_full_size
def test_each_selected_gpu_is_tested_and_nothing_is_logged(doctor, tmp_path):
    text = doctor(0, gpus=3, GPU_LINALG_DEVICES="0,2", GPU_LINALG_LOG=tmp_path / "log")
    assert all(f"{op} on GPU {ordinal} passed" in text for op in OPS for ordinal in (0, 2))
    assert "on GPU 1" not in text
    assert "devices 0,2 (GPU_LINALG_DEVICES)" in text
    assert "fix: gpu-linalg calibrate" in text
    assert not (tmp_path / "log").exists()


@pytest.mark.slow
def test_the_calibration_in_use_is_named_and_a_damaged_one_reported(doctor):
    path = calibration_path(Simulator(0, 2**20, 0).card, cpu_threads())
    write_profile(default_rates(), {}, path)
    assert f"profile default ({path})" in doctor(0, gpus=1)
    path.write_text("[rates")
    forget_rates()
    assert "calibration is ignored" in doctor(0, gpus=1)


@pytest.mark.skipif(native_staging.native_library() is None, reason="needs the native staging library")
def test_native_copying_threads_are_named():
    assert native.staging_finding() == ("copying", "native threads", "ok", "")


@pytest.mark.skipif(loops.library() is None, reason="needs the library of native loops")
@pytest.mark.parametrize(("suits", "loop"), [(True, "native loop"), (False, "Python loop (the native one needs")])
def test_the_loop_of_gram_is_named(doctor, monkeypatch, suits, loop):
    monkeypatch.setattr(loops, "suits_the_blas", lambda: suits)
    assert f"CPU gram {loop}" in doctor(0)


@pytest.mark.skipif(sys.platform != "linux", reason="the library is built on Linux only")
@pytest.mark.parametrize(("contents", "cause"), [(None, "was not built"), (b"damaged", "does not load")])
def test_missing_native_libraries_are_no_problem(doctor, monkeypatch, tmp_path, contents, cause):
    library = tmp_path / "library.so"
    if contents:
        library.write_bytes(contents)
    monkeypatch.setattr(native_files, "library_path", lambda source: library)
    monkeypatch.setattr(loops, "suits_the_blas", lambda: True)
    monkeypatch.setattr(loops, "library", lambda: None)
    text = doctor(0)
    assert f"note CPU gram Python loop, which is slower; the native library {cause}" in text
    assert f"note copying Python threads, which are slower; the native library {cause}" in text
    assert "fix: install a C compiler" in text


def test_every_bad_setting_is_reported_beside_the_rest(doctor):
    bad = {"GPU_LINALG_MODE": "\x1b[2Jfast", "GPU_LINALG_VERIFY": "7", "GPU_LINALG_PROFILE": "absent.toml"}
    text = doctor(1, GPU_LINALG_MEMORY_LIMIT="8 GB", GPU_LINALG_DEVICE="0", **bad)
    assert all(f"unset {name}\n" in text for name in bad)
    assert "memory_limit 8 GB (GPU_LINALG_MEMORY_LIMIT)" in text
    assert "Did you mean GPU_LINALG_DEVICES" in text
    assert "trsm on the CPU passed" in text
    assert "\x1b" not in text
    with pytest.warns(UserWarning, match="unknown"), pytest.raises(gl.PolicyError):
        gl.get_policy()


@needs_cuda_platform
@pytest.mark.parametrize(("driver", "major"), [("12.4", 12), ("13.0", 13), ("14.1", 13)])
def test_a_driver_without_cublas_gets_the_matching_packages(doctor, driver, major):
    text = doctor(1, driver=driver)
    assert f'pip install "cuda-bindings=={major}.*" "cuda-toolkit[cublas,cusolver,nvrtc]=={major}.*"' in text
    assert text.endswith("1 problem: cuBLAS.\n")


@pytest.mark.slow
@needs_cuda_platform
@pytest.mark.parametrize(
    ("driver", "status"),
    [("13.0", 0), ("11.8", 1), (DeviceLost("CUDA_ERROR_NO_DEVICE"), 0), (DeviceLost("CUDA_ERROR_UNKNOWN"), 1)],
)
def test_only_an_old_or_broken_driver_is_a_problem(doctor, driver, status):
    assert ("problem driver" in doctor(status, driver=driver, cublas="13.1.0")) == bool(status)


@pytest.mark.slow
def test_a_wrong_result_fails_the_self_test(doctor, monkeypatch):
    monkeypatch.setattr(SimulatedRoutines, "trsm", lambda *arguments, **keywords: None)
    text = doctor(1, gpus=1)
    assert "trsm on GPU 0 gave a wrong result" in text
    assert text.endswith("2 problems: trsm on GPU 0, potrs on GPU 0.\n")


@needs_cuda_platform
@pytest.mark.slow
def test_a_gpu_without_cusolver_is_no_problem(doctor, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: "absent")
    text = doctor(0, gpus=1, driver="13.0", cublas="13.1.0")
    assert "cuSOLVER did not load, so Cholesky factors are computed on the CPU" in text
    assert "potrf on GPU 0 not run" in text
    assert "potrs on GPU 0 passed" in text


@needs_cuda_platform
def test_without_nvrtc_float16_and_the_layers_are_left_out(doctor, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: "absent" * (library == "NVRTC"))
    text = doctor(0, gpus=1, driver="13.0", cublas="13.1.0")
    assert "note NVRTC did not load, so float16 and gpu_linalg.nn run on the CPU, as do designs" in text
    assert re.search(r" gemm on GPU 0 passed in float64, float32 \(.*; not run in float16, for want of NVRTC", text)
    assert "conv on GPU 0 not run, for want of NVRTC" in text


@pytest.mark.slow
@needs_cuda_platform
@pytest.mark.parametrize("major", [12, 13])
def test_cudnn_is_optional(doctor, major):
    text = doctor(0, driver=f"{major}.0", cublas=f"{major}.1.0")
    assert re.search(rf'note cuDNN did not load.*\n fix: .*"\.\[cudnn-cu{major}\]"', text)
    assert "\n cuDNN 9.1.0\n" in doctor(0, driver=f"{major}.0", cublas=f"{major}.1.0", cudnn="9.1.0")


@pytest.mark.slow
def test_it_shows_which_types_a_card_runs_fast(doctor, monkeypatch):
    text = doctor(0, gpus=1)
    assert "float64 fast, nominally 49 Tflop/s, on tensor cores\n float32 fast, nominally 49 Tflop/s\n" in text
    assert "conv on GPU 0 passed in float64, float32, float16 (" in text
    assert "trsm on GPU 0 passed in float64 (" in text
    monkeypatch.setattr(simulated, "Card", lambda **attributes: CONSUMER_CARD._replace(memory=attributes["memory"]))
    text = doctor(0, gpus=1)
    assert "float64 slow, nominally 0.23 Tflop/s, 1/64 of float32\n" in text
    assert "float16 fast, nominally 29 Tflop/s, 2 times float32, on tensor cores\n" in text


@pytest.mark.slow
def test_settings_that_shut_out_the_gpu_are_problems(doctor):
    assert "unset GPU_LINALG_DEVICES" in doctor(1, gpus=1, GPU_LINALG_DEVICES="3")
    assert "every call raises DeviceError" in doctor(1, GPU_LINALG_MODE="gpu")


def test_mode_cpu_leaves_cuda_alone(doctor):
    text = doctor(0, gpus=1, driver=DeviceLost("CUDA_ERROR_UNKNOWN"), GPU_LINALG_MODE="cpu")
    assert "not checked, as the mode is cpu" in text
    assert "on GPU" not in text


def test_variables_that_change_accuracy_are_shown(doctor):
    text = doctor(0, CUBLAS_EMULATE_DOUBLE_PRECISION="1", NVIDIA_TF32_OVERRIDE="0")
    assert "fix: unset CUBLAS_EMULATE_DOUBLE_PRECISION" in text
    assert "\n NVIDIA_TF32_OVERRIDE '0'\n" in text


@pytest.mark.slow
@pytest.mark.gpu
def test_a_real_gpu_passes(capsys):
    assert main(["doctor"]) == 0
    assert re.search("xtwx on GPU 0 +passed", capsys.readouterr().out)
