"""What is pickled today names public modules only, so that it survives the next move of a private one."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support.public import MODULES, exports

STORED = sorted(Path(__file__).parent.glob("*/*.pickle"))


def our_modules_in(value):
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        Watcher(io.BytesIO(pickle.dumps(value, protocol))).load()
    return {module for module in modules if module.startswith("gpu_linalg")}


def assert_public(value):
    modules = our_modules_in(value)
    assert modules
    assert modules <= MODULES.keys()


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_kind_of_stored_object(path):
    for word, package in (("glum", "glum"), ("dask", "distributed")):
        if word in path.stem:
            pytest.importorskip(package)
    assert_public(pickle.loads(path.read_bytes()))


@pytest.mark.parametrize("module", MODULES)
def test_every_function_and_class(module):
    assert_public(exports(module))


def test_what_a_call_leaves(route):
    with gl.diagnostics.capture() as records, gl.resident(np.ones((20, 3))) as held:
        gl.gram(held)
        assert_public([held, held.numpy, gl.Resident.numpy, gl.explain(gl.gram, held)])
    route.assert_took(records[0], "xtwx")
    assert_public([records, gl.diagnostics.summary(), gl.get_policy()])
