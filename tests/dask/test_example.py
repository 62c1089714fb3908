"""The example and the manual's program run as printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_example_recovers_the_true_coefficients_on_a_cluster():
    command = [sys.executable, "examples/dask_fit.py", "--rows", "20,000", "--columns", "4"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    rows = [line.split()[1:] for line in done.stdout.splitlines() if re.match(r"x\d", line)]
    truth, beta, errors = np.array(rows, float).T
    assert len(beta) == 4
    assert errors.max() < 0.01
    assert (np.abs(beta - truth) < 4 * errors).all()
    assert re.search(r"calls on tcp://127\.0\.0\.1", done.stdout)


def test_the_first_program_of_the_manual_converges(threads):
    page, names = (ROOT / "docs" / "dask.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    x, y = names["x"].compute(), names["y"].compute()
    assert np.abs(x.T @ (y - np.exp(x @ names["beta"]))).max() < 1e-6
