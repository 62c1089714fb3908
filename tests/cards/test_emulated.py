"""The fused kernel's source, run on the CPU: its indexing, its waits, and what it reads and writes."""

import platform
import shutil

import numpy as np
import pytest

from tests.cards.emulator import emulate
from tests.cards.samples import CARDS, laid_out, term_by_term, with_special_values
from tests.robustness.helpers import whole

pytestmark = [
    pytest.mark.skipif(not shutil.which("g++") or platform.libc_ver()[0] != "glibc", reason="needs g++ and glibc"),
    pytest.mark.parametrize("capability", ["9.0", "8.0", "8.6", "7.5"]),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("emulated")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "aligned", "shapes"),
    [("C", True, [(21, 33), (530, 77)]), ("F", True, [(9, 3), (3, 8), (771, 17), (45, 32)])],
    ids=["wide", "narrow"],
)
def test_gram(folder, capability, order, aligned, shapes):
    for n, p in shapes:
        x, weights, out = whole(n, p), whole(2 * n)[::2], np.full((p, p), 7.0)
        emulate(folder, CARDS[capability], laid_out(x, order, aligned), None, weights, out, add=True)
        np.testing.assert_array_equal(out, 7 + np.tril(x.T * weights @ x))


@pytest.mark.slow
def test_crossprod_of_unlike_layouts_with_special_values(folder, capability):
    x, y, weights = with_special_values(37, 70, 43)
    out = np.full((70, 43), 7.0, order="F")
    emulate(folder, CARDS[capability], laid_out(x, "F", False), laid_out(y, "C", False), weights, out)
    np.testing.assert_array_equal(out, term_by_term(x, y, weights))
