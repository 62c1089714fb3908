import re
import shlex
import sys

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._cli import main
from gpu_linalg._cli.explain.shapes import parse_shapes
from gpu_linalg._memory import fleet
from gpu_linalg.nn._conv.device import algorithms
from gpu_linalg.policy import _profile_file
from gpu_linalg.policy._current import forget_policy
from gpu_linalg.policy._profile_file import default_rates
from gpu_linalg.policy._profiles import write_profile


@pytest.fixture
def explain(capsys):
    def run(line, *more, status=0):
        assert main(["explain", *shlex.split(line), *map(str, more)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """A card of 1 GB, on a machine where starting CUDA fails the test."""
    monkeypatch.setattr(fleet, "find_devices", lambda: pytest.fail("CUDA was started"))
    path = tmp_path / "small.toml"
    write_profile(default_rates(), {"card": "NVIDIA Small 1GB", "memory": 10**9}, path)
    return path


@pytest.mark.parametrize(
    "line",
    [
        *("2000000x256", "2e6x256", "2M×256", "2_000_000 x 256", "'2_000_000 x 256'", "'(2000000, 256)'"),
        *("(2000000, 256)", "[2000000,256]", "2,000,000X256", "2000000,256", "2000k*0.256K", "\"'2mx256'\""),
    ],
)
def test_a_shape_as_people_type_it(line):
    assert parse_shapes(shlex.split(line)) == [(2_000_000, 256)]


@pytest.mark.parametrize("line", ["8x2000x3 2000", "8x2000x3, 2,000", "(8, 2000, 3), (2000,)", "8 x 2k x 3 @ 2e3"])
def test_several_operands(line):
    assert parse_shapes(line.split()) == [(8, 2000, 3), (2000,)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gram 100,256", "ambiguous"),
        ("gram '(2,000,000, 256)'", "cannot read"),
        ("gram 2.5x3", "cannot read"),
        ("gram 20x", "cannot read"),
        ("gram '(20, 3'", "cannot read"),
        ("gram '(20, -3)'", "cannot read"),
        ("gram 1e99x3", "too long"),
        ("gram 1e18x1e18", "no array can have"),
        ("matmul 10x10", "a and b, but got 1 shape"),
        ("solve_triangular 3x3 3 3", "but got 3 shapes"),
        ("matmul 10x3 4x10", "(10, 3) and (4, 10)"),
        ("grams 10x3", "use one of matmul"),
        ("conv_backward_data 1x2x8 2x1x3", "dy and w and x_shape, but got 2 shapes"),
        ("conv 1x1x8 2x1x3 --stride 0", "error: stride must be at least 1"),
        ("conv 1x1x8 2x1x3 --stride 1.5", "error: stride must be an integer"),
        ("conv 1x1x8 2x1x3 --dilation 1x2", "one for each of 1 spatial"),
        ("conv 1x1x8 2x1x3 --padding some", "'valid', 'same' or 'full'"),
        ("conv 1x1x8 2x1x3 --algorithm best", "algorithm must be one of"),
        ("conv 1x1x8 2x1x3 --workspace 1", "needs at least"),
        ("linear 8x4 4x2 --stride 2", "--stride is for conv and its gradients"),
        ("gram 10x3 --profile absent.toml", "neither a file nor a shipped profile"),
    ],
)
def test_bad_input_gets_one_line(explain, line, cause):
    (message,) = explain(line, status=1).splitlines()
    assert cause in message


@pytest.mark.parametrize(
    "option", ["--dtype bfloat16", "--workspace 50%", "--stride 2x", "--padding '(1,'", "--groups a"]
)
def test_an_unreadable_option_is_named(explain, option):
    (message,) = explain(f"conv 1x1x8 2x1x3 {option}", status=2).splitlines()
    assert f"argument {option.split()[0]}:" in message


@pytest.mark.parametrize(
    ("line", "headline", "moved"),
    [
        ("matmul 10kx10k 10kx10k --dtype float32", "float32 -> gpu", "800 MB up, 400 MB down"),
        ("matmul 10kx10k 10kx10k --dtype FP16", "float16 -> gpu", "400 MB up, 200 MB down"),
        ("nn.linear 10kx10k 10kx10k 10k --dtype half", "float16 -> gpu", "400 MB up, 200 MB down"),
        ("gather_gemm 1kx10k 1M 10k 100k --dtype np.float32", "float32 -> gpu", "400 MB down"),
        ("cholesky 10kx10k --dtype single", "float32 -> cpu (unsupported_type)", ""),
    ],
)
def test_a_type(explain, profile, line, headline, moved):
    text = explain(line, "--profile", profile)
    assert headline in text.splitlines()[0]
    assert moved in text


@pytest.mark.parametrize("mode", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--stride 2 --padding same", {"stride": 2, "padding": "same"}),
        ("--stride 2x1 --dilation '(1, 3)' --padding 1,2", {"stride": (2, 1), "dilation": (1, 3), "padding": (1, 2)}),
        ("--padding '[(0, 1), FULL]' --stride '3 2'", {"padding": [(0, 1), "full"], "stride": (3, 2)}),
        ("--algorithm gather --workspace '64 KiB'", {"algorithm": "gather", "workspace": 65_536}),
    ],
)
def test_a_convolution_and_its_gradients(explain, options, keywords, mode):
    x, w, keywords = (2, 6, 40, 30), (4, 3, 3, 3), keywords | {"groups": 2}
    y = nn.conv(np.ones(x), np.ones(w), **keywords).shape
    for function, shapes in [
        (nn.conv, (x, w)),
        (nn.conv_backward_data, (y, w, x)),
        (nn.conv_backward_filter, (x, y, w)),
    ]:
        with gl.testing.simulated_devices(), gl.policy_context(mode=mode):
            text = explain(f"{function.__name__} --groups 2 {options}", *shapes)
            assert text == f"{gl.explain(function, *shapes, **keywords)}\n"
        assert re.search("kernel +(gather|direct): .*workspace", text)


@pytest.mark.parametrize("name", ["gram", "xtwx", "gl.gram", "GRAM"])
def test_names_of_a_function(explain, profile, name):
    assert explain(f"{name} 10x3 --profile", profile).startswith("xtwx 10x3 float64 -> cpu (below_threshold)")


@pytest.mark.parametrize("resident", [False, True])
def test_it_foresees_the_real_call(explain, resident):
    x, weights = np.ones((60_000, 20)), np.ones(60_000)
    with gl.testing.simulated_devices(count=2, memory=4 * 2**20) as devices, gl.policy_context(xtwx_min_flops=1e6):
        text = explain("gram 60000x20 60000" + " --resident" * resident)
        assert [device.commands for device in devices] == [0, 0]
        with gl.diagnostics.capture() as records:
            gl.gram(gl.resident(x) if resident else x, weights)
    foreseeable = [line for line in str(records[0]).splitlines() if line.split()[0] not in ("kernel", "elapsed")]
    assert text.splitlines() == foreseeable
    assert "meets xtwx_min_flops = 1e6" in text
    assert "stripes" in text


def test_a_profile_answers_for_its_card(explain, profile):
    text = explain("gram 2Mx1000 --profile", profile)
    assert "-> gpu (predicted_faster)\n" in text
    assert "16 GB up" in text
    assert "NVIDIA Small 1GB with 1 GB," in text


def test_resident_rows_beyond_the_card_are_streamed(explain, profile):
    assert "0 B up" in explain("gram 100kx500 --resident --profile", profile)
    assert "3.36 GB up" in explain("gram 1Mx500 --resident --profile", profile)


def test_a_resident_that_must_make_way_is_streamed(explain, profile):
    text = explain("gram 1Mx8000 --resident --profile", profile)
    assert "-> gpu" in text
    assert "64 GB up" in text
    assert "; 0 stripes" not in text


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_plain_line(profile, monkeypatch, capsys):
    monkeypatch.setenv("GPU_LINALG_MODEE", "cpu")
    forget_policy()
    assert main(["explain", "gram", "10x3", "--profile", str(profile)]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gpu-linalg: warning: The variable 'GPU_LINALG_MODEE' is unknown")


def test_variables_override_the_profile(explain, profile, monkeypatch):
    profile.write_text('gemm_min_flops = "inf"\nxtwx_min_rows = 5\n' + profile.read_text())
    monkeypatch.setenv("GPU_LINALG_GEMM_MIN_FLOPS", "1e3")
    monkeypatch.setenv("GPU_LINALG_DEVICES", "0,1")
    forget_policy()
    text = explain("gram 1Mx100 --profile", profile)
    assert "meets gemm_min_flops = 1,000" in text
    assert "meets xtwx_min_rows = 5" in text
    assert "devices     0, 1;" in text


@pytest.mark.parametrize("name", ["small", "SMALL.toml", "policy/small.toml", "1gb"])
def test_a_shipped_profile_by_name(explain, profile, monkeypatch, name):
    monkeypatch.setattr(_profile_file, "DATA_FOLDER", profile.parent)
    assert "NVIDIA Small 1GB" in explain("gram 10x3 --profile", name)


def test_a_real_card_is_planned_with_cudnn(explain, profile, monkeypatch):
    monkeypatch.setattr(algorithms, "cudnn_problem", lambda: "")
    assert "cudnn: one of its" in explain("conv 64x64x56x56 64x64x3x3 --algorithm cudnn --profile", profile)


def test_a_missing_library_keeps_the_call_on_the_cpu(explain, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: f"{library} did not load")
    with gl.testing.simulated_devices(), gl.policy_context(gemm_min_flops=0):
        assert "NVRTC did not load" in explain("matmul 99x99 99x99 --dtype float16")
        assert "-> gpu" in explain("matmul 99x99 99x99 --dtype float32")


def test_so_does_one_that_only_a_later_card_lacks(explain, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: f"{library} did not load" * device.ordinal)
    with gl.testing.simulated_devices(2), gl.policy_context(gemm_min_flops=0):
        assert "NVRTC did not load" in explain("matmul 99x99 99x99 --dtype float16")


def test_a_bad_card_is_named(explain, profile):
    write_profile(default_rates(), {"memory": "lots"}, profile)
    assert "machine.memory='lots'" in explain("gram 10x3 --profile", profile, status=1)


def test_it_says_when_start_up_would_hold_the_call_back(explain, profile):
    assert "paid for starting it" in explain("matmul 1500x1500 1500x1500 --profile", profile)
    assert "paid for starting it" not in explain("matmul 20kx20k 20kx20k --profile", profile)


def test_without_a_gpu_it_offers_profiles(explain):
    with gl.testing.simulated_devices(count=0):
        text = explain("gram 2Mx1000")
    assert "-> cpu (no_device)" in text
    assert "--profile" in text


def test_mode_cpu_starts_no_cuda(explain, profile):
    with gl.policy_context(mode="cpu"):
        assert "-> cpu (mode_cpu)" in explain("gram 2Mx256")


def test_a_profile_needs_none_of_nvidias_packages(explain, profile, monkeypatch):
    monkeypatch.setitem(sys.modules, "gpu_linalg._backends.cuda.device", None)
    assert "stripes" in explain("gram 2Mx1000 --profile", profile)
