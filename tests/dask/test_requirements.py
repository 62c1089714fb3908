"""Dask is optional."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gpu_linalg.dask._requirements import REQUIREMENTS

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_core_needs_no_dask_and_the_package_says_how_to_get_it():
    program = "import sys; sys.modules['dask'] = None; import gpu_linalg; print('core'); import gpu_linalg.dask"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout == "core\n"
    assert done.stderr.rstrip().endswith('pip install "dask[array]>=2025.1" "distributed>=2025.1"')


def test_the_extra_installs_the_same():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["optional-dependencies"]["dask"] == REQUIREMENTS
