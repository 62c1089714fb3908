import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from tests.nn.checks import peak_bytes, run_on
from tests.nn.reference import exact
from tests.support.checks import check_refused

A, DATA = exact(2, 3), exact(10, seed=1)
LARGEST = 2**63 - 1


@pytest.mark.parametrize("step", [1, 2])
def test_a_long_moving_average_never_builds_its_matrix(step):
    taps, data = exact(2, 500), exact(60_499 * step, seed=1)[::step]
    result, peak = peak_bytes(nn.gather_matmul, taps, data, np.arange(500), np.arange(60_000), threads=2)
    np.testing.assert_array_equal(result, [np.correlate(data, row) for row in taps])
    assert peak < 500 * 60_000 * 8 / 10


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([0, 1, 5], [5]),
        ([0, 1, -3], [4, 2]),
        ([LARGEST, LARGEST, LARGEST], np.array([2**63 + 1], np.uint64)),  # the sum wraps round to zero
        (np.array([127, 127, 127], np.int8), np.array([129], np.uint8)),
    ],
)
def test_offsets_out_of_range_leave_out_alone(route, rows, columns):
    out = np.full((2, len(columns)), 7.0)
    check_refused(IndexError, nn.gather_matmul, A, DATA, rows, columns, out=out, match="offsets")
    assert (out == 7).all()


def test_only_the_sums_have_to_be_in_range(route):
    rows, columns = np.array([-(2**63), 1 - 2**63, 7 - 2**63]), np.array([2**63 + 2, 2**63], np.uint64)
    with gl.resident(rows) as held_rows, gl.resident(columns) as held_columns:
        for offsets in ((rows, columns), (held_rows, held_columns)):
            result = run_on(route, "gather_gemm", nn.gather_matmul, A, DATA, *offsets)
            np.testing.assert_array_equal(result, A @ DATA[[[2, 0], [3, 1], [9, 7]]])


def test_ranges_and_empty_lists_are_offsets():
    np.testing.assert_array_equal(nn.gather_matmul(A, DATA, range(3), [4]), A @ DATA[4:7, None])
    assert nn.gather_matmul(A, DATA, range(3), []).shape == (2, 0)


@pytest.mark.usefixtures("either_tiling")
def test_out_may_be_a_view_of_data(route):
    a, data, rows, columns = exact(8, 8), exact(64, seed=1), 8 * np.arange(8), np.arange(8)
    expected = a @ data.reshape(8, 8)
    np.testing.assert_array_equal(
        run_on(route, "gather_gemm", nn.gather_matmul, a, data, rows, columns, out=data.reshape(8, 8)), expected
    )


@pytest.mark.parametrize(
    ("error", "match", "args"),
    [
        (ValueError, r"data must be a vector.*\(2, 5\)", (A, DATA.reshape(2, 5), [0, 1, 2], [0])),
        (ValueError, r"\(2,\).*\(2, 3\)", (A, DATA, [0, 1], [0])),
        (ValueError, "col_offsets must be a vector", (A, DATA, [0, 1, 2], 0)),
        (TypeError, "row_offsets must hold integers", (A, DATA, [0, 1, 2.5], [0])),
        (TypeError, "col_offsets must hold integers.*not bool", (A, DATA, [0, 1, 2], [True])),
        (TypeError, "up to 64 bits", (A, DATA, [0, 1, 2], [2**70])),
    ],
)
def test_refusals(error, match, args):
    check_refused(error, nn.gather_matmul, *args, match=match)
