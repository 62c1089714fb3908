"""Run by an interpreter that has the package installed, with no extras and no checkout on its path.

Its argument is "native" or "python": whether this installation should have the libraries that are written in C.
"""

import sys
from importlib import metadata, resources
from pathlib import Path

import numpy as np

import gpu_linalg as gl
from gpu_linalg._backends.device.native_staging import native_library
from gpu_linalg._backends.host import native as loops

checkout = Path(__file__).resolve().parents[1]
package = resources.files("gpu_linalg")
assert checkout not in Path(gl.__file__).parents, "the checkout was imported instead of the installed package"
assert package.joinpath("py.typed").is_file()
for profile in (checkout / "policy").glob("*.toml"):
    assert package.joinpath("policy", "data", profile.name).read_bytes() == profile.read_bytes(), profile
for kernel in (checkout / "gpu_linalg").rglob("*.cu*"):
    assert package.joinpath(*kernel.relative_to(checkout / "gpu_linalg").parts).is_file(), kernel

native = sys.argv[1] == "native"
assert (native_library() is not None) == (loops.library() is not None) == native
assert ("Tag: py3-none-any" not in metadata.distribution("gpu-linalg").read_text("WHEEL")) == native

x = np.arange(30_000.0).reshape(-1, 3)  # large enough for the copying threads
assert (gl.gram(x) == x.T @ x).all()
with gl.testing.simulated_devices(2), gl.policy_context(mode="gpu"):
    assert (gl.gram(x) == x.T @ x).all()
assert [record.route for record in gl.diagnostics.recent()] == ["cpu", "gpu"]
