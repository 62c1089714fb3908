"""The source of the kernel that multiplies small integers by a vector, on the emulator."""

import itertools
import shutil

import numpy as np
import pytest

from gpu_linalg._ops.matmul.integers import TIMES_VECTOR, scratch_bytes
from tests.cards.entries import run_source

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "stepped": lambda x: np.repeat(x[::-1], 3, axis=1)[::-1, ::3],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("integers")


def multiplied(folder, matrix, vector, adds=False, scratch_items=None):
    """The result, which starts as ones, and the functions that ran. NaN lies all round what they may use."""
    items = scratch_bytes(*matrix.shape) // 8 if scratch_items is None else scratch_items
    scratch = np.full(items + 64, np.nan)
    spaced, out = (np.full(2 * length + 600, np.nan, vector.dtype) for length in matrix.shape[::-1])
    own_vector, own_out = spaced[300:-300:2], out[300:-300:2]
    own_vector[:], own_out[:] = vector, 1
    launches = run_source(folder, TIMES_VECTOR, matrix, own_vector, own_out, scratch[:items], adds)
    result, own_out[:] = own_out.copy(), np.nan
    assert np.isnan(out).all()
    assert np.isnan(scratch[items:]).all()
    return result, [launch.function for launch in launches]


def operands(shape, dtype="int8", real="float64"):
    """The whole range of the type, and sums that are exact in float64."""
    random = np.random.default_rng(shape)
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    matrix = random.integers(least, most, shape, endpoint=True).astype(dtype)
    return matrix, random.integers(-4, 5, shape[1]).astype(real)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shapes_that_fill_no_block(folder, layout):
    ran = set()
    for shape in itertools.product([1, 7, 9, 65, 257, 600], [1, 3, 9, 33, 256, 1100, 9001]):
        (matrix, vector), adds = operands(shape), sum(shape) % 4 == 0
        result, functions = multiplied(folder, LAYOUTS[layout](matrix), vector, adds)
        np.testing.assert_array_equal(result, matrix @ vector + adds, err_msg=str(shape))
        ran.update(functions)
    assert ran == {"sum_whole", "sum_parts", "join_parts"}


@pytest.mark.parametrize(("dtype", "real"), [("bool", "float32"), ("uint16", "float32"), ("uint32", "float64")])
def test_other_types_are_rounded_once(folder, dtype, real):
    for shape in ((300, 20), (20, 5000)):
        matrix, vector = operands(shape, dtype, real)
        expected = (matrix @ vector.astype(float)).astype(real)
        np.testing.assert_array_equal(multiplied(folder, matrix, vector)[0], expected, strict=True)


@pytest.mark.parametrize(("items", "launches"), [(0, 1), (199, 1), (200, 2), (750, 2)])
def test_any_scratch_memory_will_do(folder, items, launches):
    matrix, vector = operands((100, 5000))
    result, functions = multiplied(folder, np.asfortranarray(matrix), vector, adds=True, scratch_items=items)
    np.testing.assert_array_equal(result, matrix @ vector + 1)
    assert len(functions) == launches


def test_an_infinity_spreads_as_in_numpy(folder):
    matrix, vector = operands((3, 9000))
    matrix[:, -1], vector[-1] = (0, 1, -1), np.inf
    np.testing.assert_array_equal(multiplied(folder, matrix, vector)[0], [np.nan, np.inf, -np.inf])
