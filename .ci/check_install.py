"""Run by an interpreter that has the package installed, with no extras and no checkout on its path."""

from importlib import resources
from pathlib import Path

import numpy as np

import gpu_linalg as gl

checkout = Path(__file__).resolve().parents[1]
package = resources.files("gpu_linalg")
assert checkout not in Path(gl.__file__).parents, "the checkout was imported instead of the installed package"
assert package.joinpath("py.typed").is_file()
for profile in (checkout / "policy").glob("*.toml"):
    assert package.joinpath("policy", "data", profile.name).read_bytes() == profile.read_bytes(), profile
for kernel in (checkout / "gpu_linalg").rglob("*.cu*"):
    assert package.joinpath(*kernel.relative_to(checkout / "gpu_linalg").parts).is_file(), kernel

x = np.arange(12.0).reshape(4, 3)
assert (gl.gram(x) == x.T @ x).all()
with gl.testing.simulated_devices(2), gl.policy_context(mode="gpu"):
    assert (gl.gram(x) == x.T @ x).all()
assert [record.route for record in gl.diagnostics.recent()] == ["cpu", "gpu"]
