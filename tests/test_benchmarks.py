"""The benchmarks run the README's own lines, and their checks can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.compare import Samples
from benchmarks.readme import Program, counts_for

ROOT = Path(__file__).parents[1]


@pytest.fixture
def problem():
    x = np.random.default_rng(1).standard_normal((500, 4))
    return x, counts_for(x)


def test_the_readmes_lines_run_in_the_library_and_in_a_peer(problem):
    with gl.policy_context(mode="cpu"), gl.diagnostics.capture() as records:
        theirs = Program.of_peer(np, next(iter(peers.WEIGHTED_FORMS.values()))).fit(*problem)
        assert not records
        ours = Program().fit(*problem)
    assert [record.op for record in records] == ["gemv", "map", "xtwx", "map", "gemv"] * 8
    checks.poisson_optimum(*problem)(ours)
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)


def test_a_short_fit_is_held_to_newtons_step(problem):
    one, two, three = (Program(steps=steps).fit(*problem) for steps in (1, 2, 3))
    check = checks.poisson_step(*problem, one)
    check(two)
    with pytest.raises(checks.WrongResultError):
        check(three)


@pytest.mark.parametrize(
    ("this", "other", "verdict"),
    [
        ([1.0, 1.01, 1.02], [0.98, 0.99, 0.99], "same"),
        ([1.2, 1.3, 1.4], [1.0, 1.0, 1.1], "WORSE"),
        ([1.0, 1.0, 1.1], [1.2, 1.3, 1.4], "better"),
        ([0.9, 1.3, 1.4], [1.0, 1.0, 1.1], "too noisy"),
        ([1.0], [], "only here"),
    ],
)
def test_a_difference_is_marked_only_beyond_the_noise(this, other, verdict):
    assert Samples("s", this, other).verdict == verdict


@pytest.mark.slow
def test_compare_runs_the_other_checkouts_library(tmp_path):
    for folder in ("gpu_linalg", "policy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / "gpu_linalg" / "__init__.py").open("a") as package:
        package.write("del asarray, Array, design, Design\n")
    command = [sys.executable, "-m", "benchmarks.compare", tmp_path, "irls-cpu", "scaling", "--scale", "1e-4"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=False)
    lines = done.stdout.partition("\nIn ")[0].splitlines()
    assert not done.stderr
    assert sum(line.startswith("only here") for line in lines) == 3
    assert sum(line.startswith("other cannot") and "'asarray'" in line for line in lines) == 3
    assert sum(line.endswith(", cpu: 10n rows") for line in lines) == 1
    assert "FAILED" not in done.stdout
