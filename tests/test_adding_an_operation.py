"""The walk-through of docs/architecture.md, applied to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_linalg as gl
from gpu_linalg.policy._profile_file import DATA_FOLDER

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
STEPS = re.findall(r"^(In )?`([\w/.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a check of `new_operation.py` on the extended package, and gives what it printed."""
    folder = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(gl.__file__).parent, folder / "gpu_linalg")
    shutil.copytree(DATA_FOLDER, package / "policy" / "data", dirs_exist_ok=True)
    assert [name for edits, name, _ in STEPS if edits] == ["__init__.py", "policy/_ops.py"]
    for edits, name, code in STEPS:
        path = package / name
        if not edits:
            assert path.parent == package / "_ops" / "row_squares"
            path.parent.mkdir(exist_ok=True)
        elif name == "__init__.py":
            code = path.read_text(encoding="utf-8").replace("__all__ = [", f'{code}__all__ = ["row_squares",')
        else:
            code = path.read_text(encoding="utf-8").replace("\n\nOPS:", f"    {code}\n\nOPS:")
        path.write_text(code, encoding="utf-8")

    def run(check):
        command = [sys.executable, "-c", f"from tests.support.new_operation import *; {check}"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT, *sys.path)))}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["no-card", "gpu"])
def test_it_runs_on_every_route(run, real):
    names = run(f"on_routes({real})").split()
    assert names == (
        ["gpu-1", "gpu-2", "gpu-tight"] if real else ["host", "simulated-1", "simulated-3", "simulated-tight"]
    )


@pytest.mark.slow
def test_the_policy_and_the_command_line_know_it(run):
    output = run("through_the_tools()")
    assert re.search(r"row_squares.*-> gpu", output)
    assert "row_squares on GPU 0: passed in float64 (squares kernel)" in output


@pytest.mark.slow
def test_its_kernel_compiles(run):
    if (outcome := run("compiled()").strip()) == "no NVRTC":
        pytest.skip("needs NVRTC, which the cu13 and cu12 extras install")
    assert outcome == "ELF"
