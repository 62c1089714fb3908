"""Large operands: offsets past 32 bits, and no whole copies."""

import sys

import numpy as np
import pytest

from gpu_linalg._backends.host import all_finite, libraries, pools, scratch
from gpu_linalg._ops.cross import tiles
from tests.host import arithmetic
from tests.support.memory import peak_of

pytestmark = pytest.mark.usefixtures("four_threads")


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("leading", [2**31 - 8, 2**31 + 8])
def test_leading_dimensions_around_the_32_bit_limit(tmp_path, monkeypatch, leading):
    monkeypatch.setattr(tiles, "INLINE_COST", 0)
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: False)
    path = tmp_path / "sparse"
    x = np.memmap(path, np.float32, "w+", shape=(leading, 3), order="F")[:50]
    path.unlink()
    x[:] = values = np.random.default_rng(0).integers(1, 9, x.shape).astype(np.float32)
    out = np.empty((3, 3), np.float32)
    arithmetic.gram(x, None, out)
    np.testing.assert_array_equal(np.tril(out), np.tril(values.T @ values))
    arithmetic.cross(x, x, x[:, 0], out)
    np.testing.assert_array_equal(out, values.T * values[:, 0] @ values)
    arithmetic.product(x.T, x, out)
    np.testing.assert_array_equal(out, values.T @ values)
    arithmetic.solve(x[:3], x[3:6], x[6:9], lower=True, transpose=False, unit_diagonal=True)
    np.testing.assert_array_equal((np.tril(values[:3], -1) + np.eye(3)) @ x[6:9], values[3:6])


def solve(a, b, out):
    arithmetic.solve(a, b, out, lower=True, transpose=False, unit_diagonal=True)


CALLS = {
    "gram": ((50, 50), lambda x, out: arithmetic.gram(x.reshape(-1, 50), x.ravel()[:320_000], out)),
    "narrow gram": ((4, 4), lambda x, out: arithmetic.gram(x.reshape(-1, 4), x.ravel()[::4], out)),
    "cross": ((4000,), lambda x, out: arithmetic.cross(x, x[0], x[1], out)),
    "product": ((4000, 2), lambda x, out: arithmetic.product(x, x[:, :2], out)),
    "dot": ((), lambda x, out: arithmetic.product(x.ravel(), x.ravel(), out)),
    "stack": ((40_000, 20), lambda x, out: arithmetic.product(x.reshape(-1, 20, 20), x[0, :20], out)),
    "solve": ((4000,), lambda x, out: solve(x, x[0], out)),
    "solve stack": ((40_000, 20), lambda x, out: solve(x.reshape(-1, 20, 20), x[0, :20], out)),
}


def peak_bytes(call):
    libraries.team_pools()  # loads BLAS
    scratch._idle.clear()
    return peak_of(call)[1]


@pytest.mark.parametrize("name", CALLS)
def test_an_operand_is_never_converted_whole(name):
    shape, call = CALLS[name]
    x, out = np.zeros((4000, 4000), np.int8), np.full(shape, np.nan)
    assert peak_bytes(lambda: call(x, out)) < x.size * out.itemsize / 4
    assert not out.any()


def test_all_finite_makes_no_whole_mask():
    x = np.zeros(16_000_000, np.float32)
    assert peak_bytes(lambda: all_finite(x)) < x.size / 3  # each of four threads has a mask of a sixteenth
