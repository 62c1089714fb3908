"""The suite's own rules, tried on small suites in other processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_linalg as gl

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_suite(tmp_path):
    """Runs a file of tests under this suite's configuration, and gives pytest's output."""

    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(f"import pytest\n{source}")
        (tmp_path / "conftest.py").write_text((ROOT / "tests" / "conftest.py").read_text())
        configuration = ["-c", ROOT / "pyproject.toml", "--rootdir", tmp_path, "--basetemp", tmp_path / "temp"]
        command = [sys.executable, "-m", "pytest", "-q", *configuration, *arguments, "test_it.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


GRIDS = """
@pytest.mark.parametrize("size", range(4))
def test_first(route, size): ...
def test_second(route): ...
@pytest.mark.slow
def test_slow(route): ...
"""


@pytest.mark.slow
def test_the_quick_tier_has_each_test_with_values_that_are_new(run_suite):
    lines = run_suite(GRIDS, "--collect-only", "-m", "quick").splitlines()
    cases = [line.removeprefix("test_it.py::test_").rstrip("]").split("[") for line in lines if "::" in line]
    assert sorted(name for name, case in cases if "gpu" in case) == ["first", "second"]
    others = [(name, case) for name, case in cases if "gpu" not in case]
    assert {name for name, _ in others} == {"first", "second"}
    assert len({case[-1] for name, case in others if name == "first"}) == 2
    for route in "host", "simulated-1", "simulated-3", "simulated-tight":
        assert any(case.startswith(route) for _, case in others)
    assert len(others) == 4


TURNS = """
import json, time

@pytest.mark.parametrize("alone", [pytest.param(n % 5 == 2, marks=[pytest.mark.exclusive] * (n % 5 == 2), id=str(n))
                                   for n in range(20)])
def test_it(alone):
    began = time.monotonic()
    time.sleep(0.05)
    with open("spans", "a") as file:
        file.write(json.dumps([began, time.monotonic(), alone]) + "\\n")
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_nothing_runs_beside_an_exclusive_test(run_suite, tmp_path):
    pytest.importorskip("xdist")
    run_suite(TURNS, "-n", "2")
    spans = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    overlaps = [sum(start < ended and began < end for start, end, _ in spans) for began, ended, alone in spans if alone]
    assert overlaps == [1] * 4  # each with itself


GARBAGE = """
import gc, weakref

kept, finalised = [], []

class Cycle:
    def __init__(self, name):
        self.itself = self
        weakref.finalize(self, finalised.append, name)

def test_earlier():
    gc.disable()
    Cycle("dropped")
    kept.append(Cycle("kept"))

def test_later():
    assert finalised == ["dropped"]
    kept.clear()
    Cycle("own")
    gc.collect()
    assert finalised == ["dropped", "own"]
"""


@pytest.mark.slow
def test_the_collector_finds_only_a_tests_own_garbage(run_suite):
    assert "2 passed" in run_suite(GARBAGE)


def test_an_unmarked_test_finds_cuda_not_started_and_no_card():
    assert gl.explain(gl.gram, (20, 3)).machine.state == "not_started"
    with gl.policy_context(mode="gpu"), pytest.raises(gl.DeviceError, match="no usable"):
        gl.gram([[1.0]])
