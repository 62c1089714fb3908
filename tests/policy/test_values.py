"""A setting means the same in code, in a variable and in a file."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_linalg.policy import Policy, PolicyError
from gpu_linalg.policy._settings import memory_limit_bytes
from gpu_linalg.policy._values import SETTINGS

ACCEPTED = [
    ("mode", "gpu", ["gpu", "GPU", " gpu\r", "'gpu'", '"gpu"', "“gpu”"]),
    ("mode", "auto", ["AUTO", "", "  ", '""']),
    ("devices", (0, 1), ["0,1", "0, 1", "0 1", "[0, 1]", "0,1,", "(0,1)"]),
    ("devices", (0, 0), ["0,0"]),
    ("devices", "all", ["ALL"]),
    ("gemm_min_flops", 1e8, ["1e8", "1E+8", "100_000_000", "100,000,000", "100 000 000", "100M", "100 m", "0.1G"]),
    ("trsm_min_flops", math.inf, ["inf", "Infinity"]),
    ("gemv_min_flops", 0.0, ["0", "0.0"]),
    ("xtwx_min_rows", 50_000.0, ["50k", "50,000"]),
    ("xtwx_min_rows", "auto", ["Auto"]),
    ("memory_limit", 0.7, ["0.7", ".7", "70%", "70 %"]),
    ("memory_limit", 1.0, ["1", "100%"]),
    ("memory_limit", 8 * 2**30, ["8GiB", "8 gib", "8Gi", "8192MiB", "8589934592"]),
    ("memory_limit", 8 * 10**9, ["8 GB", "8G", "8e9", "8,000 MB"]),
    ("deterministic", True, ["on", "TRUE", "yes", "1"]),
    ("deterministic", False, ["off", "False", "no", "0"]),
    ("verify", 0.01, ["0.01", "1%", "1e-2"]),
    ("verify", 1.0, ["on", "true", "1", "100%"]),
    ("verify", 0.0, ["off", "0"]),
    ("log", "off", ["OFF", "none", "0", "false"]),
    ("log", "stderr", ["STDERR", "on", "1"]),
]
REFUSED = {
    "mode": ["cuda", "on", "gpu,cpu", "\x1b[31m"],
    "devices": ["-1", "0,,1", "0.5", "gpu0", "all,0", "[]", "²"],
    "gemm_min_flops": ["-1", "nan", "1,5", "0,500", "1.000.000", "10,00", "1B", "off", "50%", "8GB", "1e"],
    "memory_limit": ["0", "0%", "85", "1.5", "8192", "150%", "-1GB", "0,85", "8 XB", "1B", "inf"],
    "deterministic": ["2", "maybe"],
    "verify": ["2", "101%", "-0.1", "nan", "1k"],
    "log": ["stdout", "DEBUG", "2"],
}


@pytest.fixture(params=["code", "variable", "file"])
def policy_with(request, monkeypatch, profile):
    def build(field, text):
        if request.param == "code":
            return Policy(**{field: text})
        if request.param == "file":
            return Policy.from_file(profile(f"{field} = {json.dumps(text)}"))
        monkeypatch.setenv(f"GPU_LINALG_{field.upper()}", text)
        return Policy.from_env()

    return build


@pytest.mark.parametrize(("field", "expected", "spellings"), ACCEPTED)
def test_spellings(policy_with, field, expected, spellings):
    for text in spellings:
        value = getattr(policy_with(field, text), field)
        assert (value, type(value)) == (expected, type(expected)), text


@pytest.mark.parametrize("field", REFUSED)
def test_an_error_names_the_setting_the_value_and_what_is_allowed(policy_with, field):
    for text in REFUSED[field]:
        with pytest.raises(PolicyError) as caught:
            policy_with(field, text)
        message = str(caught.value)
        assert f"{field}={text!r}".lower() in message.lower()
        assert SETTINGS[field].allowed in message
        assert message.isprintable()


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("devices", 0, (0,)),
        ("devices", [0, 1], (0, 1)),
        ("devices", range(2), (0, 1)),
        ("devices", np.arange(2), (0, 1)),
        ("gemm_min_flops", np.int64(5), 5.0),
        ("gemm_min_flops", math.inf, math.inf),
        ("memory_limit", 1, 1.0),
        ("memory_limit", np.int64(4096), 4096),
        ("memory_limit", 8e9, 8 * 10**9),
        ("deterministic", np.True_, True),
        ("verify", True, 1.0),
        ("log", None, "off"),
    ],
)
def test_python_values(field, value, expected):
    held = getattr(Policy(**{field: value}), field)
    assert (held, type(held)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("mode", None),
        ("devices", []),
        ("devices", True),
        ("devices", b"0"),
        ("gemm_min_flops", True),
        ("gemm_min_flops", math.nan),
        ("memory_limit", 85),
        ("memory_limit", True),
        ("log", 2.5),
        ("log", "a\0b"),
        ("rates", "fast"),
    ],
)
def test_bad_python_values(field, value):
    with pytest.raises(PolicyError, match=field):
        Policy(**{field: value})


def test_a_small_bare_number_in_a_file_is_not_taken_for_bytes(profile):
    with pytest.raises(PolicyError, match="ambiguous"):
        Policy.from_file(profile("memory_limit = 8192"))


def test_the_log_path_is_fixed_when_it_is_set(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert Policy(log="'My Calls.jsonl'").log == str(Path.cwd() / "My Calls.jsonl")
    assert Policy(log=Path("off")).log == str(Path.cwd() / "off")
    assert Policy(log="~/calls.jsonl").log == str(Path.home() / "calls.jsonl")


@pytest.mark.parametrize(("limit", "expected"), [("25%", 1024), (1, 4096), ("1KiB", 1024), ("1GiB", 4096)])
def test_memory_limit_in_bytes(limit, expected):
    assert memory_limit_bytes(Policy(memory_limit=limit), 4096) == expected


@pytest.mark.slow
@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.sampled_from(list(SETTINGS)),
    st.text("0189 ,._e-%kMGiB'~/") | st.text() | st.integers() | st.floats() | st.lists(st.integers(-1, 3)),
)
def test_any_value_is_refused_clearly_or_has_a_stable_normal_form(field, value):
    try:
        policy = Policy(**{field: value})
    except PolicyError:
        return
    assert repr(replace(policy)) == repr(policy)
