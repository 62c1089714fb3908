"""glum is optional, and only known releases are taken."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gpu_linalg.glum._requirements import REQUIREMENTS, require_glum

ROOT = Path(__file__).parents[2]
COMMAND = 'pip install "glum>=3.4.1,<3.5" "tabmat>=4.2,<5"'


@pytest.mark.slow
def test_the_core_needs_no_glum_and_the_subclasses_say_how_to_get_it():
    program = "import sys; sys.modules['glum'] = None; import gpu_linalg; print('core'); import gpu_linalg.glum"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout == "core\n"
    assert done.stderr.splitlines()[-1].startswith("ModuleNotFoundError: gpu_linalg.glum needs glum")
    assert done.stderr.rstrip().endswith(COMMAND)


@pytest.mark.parametrize(
    ("name", "version"), [("glum", "3.4.0"), ("glum", "3.5.0rc1"), ("glum", "3.10.0"), ("tabmat", "unknown")]
)
def test_an_unsupported_release_is_refused(monkeypatch, name, version):
    monkeypatch.setattr(f"{name}.__version__", version)
    with pytest.raises(ImportError, match=f"{name} version {version}") as caught:
        require_glum()
    assert str(caught.value).endswith(COMMAND)


def test_the_extra_installs_the_supported_releases():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["optional-dependencies"]["glum"] == REQUIREMENTS
