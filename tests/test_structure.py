"""How the package's source hangs together."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_linalg as gl

PACKAGE = Path(gl.__file__).parent


def imported_modules(path, modules):
    """Inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                yield submodule if (submodule := f"{node.module}.{alias.name}") in modules else node.module


@pytest.mark.slow
def test_no_modules_import_each_other_in_a_circle():
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: set(imported_modules(path, modules)) & modules.keys() for name, path in modules.items()}
    assert "gpu_linalg._ops.matmul.host" in graph["gpu_linalg._ops.matmul.kernel"]
    graphlib.TopologicalSorter(graph).prepare()


def test_outside_its_folder_an_operation_is_only_exported_and_given_a_threshold():
    lines = [
        path.relative_to(PACKAGE).as_posix()
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.parent.name != "quadratic_diag"
        for line in path.read_text(encoding="utf-8").splitlines()
        if "quadratic_diag" in line.lower().replace("gl.quadratic_diag(", "")  # a fit may call it, as users do
    ]
    assert lines == ["__init__.py", "__init__.py", "policy/_ops.py"]


@pytest.mark.slow
def test_importing_the_package_leaves_out_what_few_programs_need():
    program = "import sys, numpy; before = set(sys.modules); import gpu_linalg; print(*set(sys.modules) - before)"
    added = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "gpu_linalg._run.entry" in added
    own = {f"gpu_linalg.{name}" for name in ("_backends.simulated", "_fit.wls.solver", "_run.device_route")}
    assert not added & {"numpy.random", "scipy", "hashlib", "difflib", "shutil", "uuid", *own}
