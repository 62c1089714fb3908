"""Runs scikit-learn's own installed tests of the seven classes, with ours in their place.

    python -m tests.sklearn.their_tests [--sample N] [pytest's options]

It needs a process to itself, since it rebinds the names inside scikit-learn for good.
"""

import argparse
import os
import random
import sys
from pathlib import Path

import pytest
import sklearn

import gpu_linalg as gl
import gpu_linalg.sklearn as ours

FILES = (
    "tests/test_base.py",
    "tests/test_common.py",
    "tests/test_logistic.py",
    "tests/test_ridge.py",
    "_glm/tests/test_glm.py",
)


class InTheirPlace:
    """A pytest plugin."""

    def __init__(self, sample):
        self.sample, self.routed = sample, 0

    def pytest_configure(self):
        gl.set_policy(gl.Policy(mode="cpu"))  # under "auto", problems this small would all be left to the originals
        originals = {name: getattr(ours, name).__base__ for name in ours.__all__}
        for module in [module for name, module in sys.modules.items() if name.startswith("sklearn.")]:
            for name, original in originals.items():
                if vars(module).get(name) is original:
                    setattr(module, name, getattr(ours, name))

    def pytest_collection_modifyitems(self, items):
        if self.sample is not None:
            items[:] = random.Random(0).sample(items, self.sample)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        with gl.diagnostics.capture() as records:
            result = yield
        self.routed += any(record.op != "fit" for record in records)
        return result

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(f"{self.routed} tests passed on the library's own fits")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sample", type=int, help="run only this many tests, the same ones each time")
    options, for_pytest = parser.parse_known_args()
    sys.dont_write_bytecode = True
    package = Path(sklearn.__file__).parent
    apart = ["-c", os.devnull, f"--rootdir={package}", f"--confcutdir={package}", "-p", "no:cacheprovider"]
    files = [str(package / "linear_model" / file) for file in FILES]
    return pytest.main([*apart, "-q", "--disable-warnings", *for_pytest, *files], [InTheirPlace(options.sample)])


if __name__ == "__main__":
    sys.exit(main())
