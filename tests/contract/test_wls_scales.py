"""`wls` at every scale of x, y, the weights and the penalty, against exact arithmetic."""

import decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
from gpu_linalg._cli import main
from gpu_linalg._fit.wls import decimals
from gpu_linalg._fit.wls.exact_sums import exact_sums
from gpu_linalg._fit.wls.rows import LocalRows
from tests.support.exact import exact_wls, rational, solved
from tests.support.memory import peak_of
from tests.support.scaled_fits import assert_fits_exactly, scaled_problem

either_dependent = pytest.mark.parametrize("dependent", ["raise", "zero"])


def fitting(container):
    return lambda x, y, w, penalty, dependent: gl.wls(container(x), y, w, penalty=penalty, dependent=dependent)


def fit_resident(x, y, w, penalty, dependent):
    with gl.resident(x) as design, gl.resident(y) as response:
        return gl.wls(design, response, w, penalty=penalty, dependent=dependent)


def sample(n=30, p=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)), rng.normal(size=n), rng.uniform(0.5, 2, n)


def steps(records):
    return [record.op for record in records if record.op in ("qr", "exact_fit")]


@pytest.mark.slow
@pytest.mark.parametrize(("container", "first"), [(np.asarray, 100), (np.asfortranarray, 200), (sp.csr_array, 300)])
def test_the_minimiser_at_random_scales(container, first):
    with gl.policy_context(mode="cpu"), gl.diagnostics.capture() as records:
        for seed in range(first, first + 50):
            assert_fits_exactly(fitting(container), scaled_problem(seed))
    assert set(steps(records)) == {"qr", "exact_fit"}


@pytest.mark.parametrize("seed", [1128, 1636])
def test_a_singular_penalty_that_drowns_only_some_columns(seed):
    assert_fits_exactly(fitting(np.asarray), scaled_problem(seed))


@pytest.mark.parametrize(("wls", "first"), [(fitting(np.asarray), 0), (fit_resident, 8)], ids=["array", "resident"])
def test_the_minimiser_at_random_scales_on_every_route(route, wls, first):
    with route.limited(0, 1024), gl.diagnostics.capture() as records:
        for seed in range(first, first + 8):
            assert_fits_exactly(wls, scaled_problem(seed))
    for record in records:
        if record.op == "xtwx":
            route.assert_took(record, "xtwx")


@pytest.mark.parametrize(
    ("x_size", "y_size", "weight"),
    [
        (1e-130, 2e-200, 1.0),
        (1e100, 1e-200, 1e-200),
        (1e-200, 1e-100, 1e-300),
        (5e-324, 1e-323, 5e-324),
        (5e307, 1e307, 1e308),
        (1e130, 1e300, 1.0),
    ],
)
def test_products_that_leave_the_range_of_float64(route, x_size, y_size, weight):
    t = np.array([1.0, 2.0, 3.0])
    assert_allclose(gl.wls(t[:, None] * x_size, t * y_size, np.full(3, weight)), [y_size / x_size], rtol=1e-15)


@either_dependent
def test_a_total_beside_its_parts_has_a_ridge_solution(dependent):
    rng = np.random.default_rng(1)
    a, b = rng.integers(200_000, 400_000, (2, 100_000))
    x, y = np.column_stack([a, b, a + b]), a + 2 * b + rng.integers(-50_000, 50_000, len(a))
    moments = (x.T @ y).astype(object)  # int64 holds these sums
    expected = solved(rational((x.T @ x + np.eye(3, dtype=int)).astype(object)), rational(moments))[0][:, 0]
    assert_allclose(gl.wls(x.astype(float), y, penalty=1.0, dependent=dependent), expected.astype(float), rtol=1e-8)


@either_dependent
@pytest.mark.parametrize("size", [5e-324, 1e-30, 1e-13, 1e300])
@pytest.mark.parametrize(
    "shape",
    [np.eye(4), np.diag([0.0, 0, 0, 1]), np.diag([0.0, 1, 0, 0]), np.eye(4) * 4 - 1],
    ids=["ridge", "the sum", "a part", "singular"],
)
def test_a_penalised_column_is_not_dependent(shape, size, dependent):
    x, y, w = sample()
    x, penalty = np.column_stack([x, x[:, 0] + 0.3 * x[:, 1]]), 2.0 ** np.floor(np.log2(size)) * shape
    expected = exact_wls(x, y, w, penalty)
    assert_allclose(gl.wls(x, y, w, penalty=penalty, dependent=dependent), expected, rtol=1e-8, atol=1e-15)


def test_a_small_penalty_needs_no_factor_in_decimals(monkeypatch):
    monkeypatch.delattr(decimals, "_factor")
    x, y, _ = sample()
    x = np.column_stack([x, x.sum(axis=1)])
    with gl.diagnostics.capture() as records:
        assert_allclose(gl.wls(x, y, penalty=1e-18), exact_wls(x, y, penalty=1e-18 * np.eye(4)), rtol=1e-15)
    assert steps(records) == ["qr", "exact_fit"]


def test_only_the_columns_that_the_penalty_leaves_alike_are_dependent():
    x, y, _ = sample()
    x, penalty = x[:, [0, 0, 1, 1]], np.array([0, 1e-40, 0, 0])
    with pytest.raises(LinAlgError, match="column 3 is"):
        gl.wls(x, y, penalty=penalty)
    first, second = exact_wls(x[:, [0, 2]], y)
    assert_allclose(gl.wls(x, y, penalty=penalty, dependent="zero"), [first, 0, second, 0], rtol=1e-14)


@pytest.mark.parametrize("size", np.pi * np.array([1e22, 1e60, 1e300]))
def test_a_rounded_singular_penalty_far_above_the_data_leaves_the_fit_in_its_null_space(size):
    x, y, _ = sample(p=8)
    differences, lines = np.diff(np.eye(8), 2, axis=0), np.vander(np.arange(8.0), 2)
    beta = gl.wls(x, y, penalty=size * differences.T @ differences)
    assert_allclose(beta, lines @ exact_wls(x @ lines, y), rtol=1e-11)


@pytest.mark.parametrize("heavy", [1e30, 1e100, 1e300])
def test_heavy_rows_do_not_drown_the_others(heavy):
    x, y, w = sample()
    w[7] = heavy
    assert_allclose(gl.wls(x, y, w), exact_wls(x, y, w), rtol=1e-8)
    x[7], y[7] = [heavy, 1, 0], heavy / 3
    assert_allclose(gl.wls(x, y), exact_wls(x, y), rtol=1e-8)


def test_each_response_has_a_scale_of_its_own():
    x, y, w = sample()
    y = np.outer(y, [1e-300, 0, 1, 1e300])
    assert_allclose(gl.wls(x, y, w), exact_wls(x, y, w), rtol=1e-13)


@pytest.mark.parametrize("size", [1e-250, 1e250])
def test_negative_weights_at_any_scale(size):
    x, y, w = sample()
    w[0] = -0.5
    assert_allclose(gl.wls(x * size, y, w * size) * size, gl.wls(x, y, w), rtol=1e-13)
    w[0] = -500
    with pytest.raises(LinAlgError, match="not positive definite"):
        gl.wls(x * size, y, w * size)


@pytest.mark.parametrize(
    ("dtype", "size", "cause"),
    [
        (np.float64, 1e-200, "overflows float64"),
        (np.float64, 1e200, "underflows float64"),
        (np.float32, 1e-30, "overflows float32"),
        (np.float32, 1e30, "underflows float32"),
    ],
)
def test_a_coefficient_that_the_result_cannot_hold_is_refused(dtype, size, cause):
    x, y, _ = sample()
    frame = pd.DataFrame((x * [1, size, 1]).astype(dtype), columns=["age", "dose", "height"])
    with pytest.raises(ValueError, match=f"the coefficient of column 'dose' {cause}"):
        gl.wls(frame, (y / size).astype(dtype))


def test_a_penalty_may_shrink_a_coefficient_to_zero():
    x, y, _ = sample()
    assert_array_equal(gl.wls(x * 1e-100, y, penalty=1e300), 0)


def test_the_columns_of_an_arrow_table_are_named_and_not_shown():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table({"salary": [71234.0, 58765.0, 93456.0], "pay": [71234.0, 58765.0, 93456.0]})
    with pytest.raises(LinAlgError, match=r"^\D*column 'pay' is\D*$"):
        gl.wls(table, np.ones(3))


def test_ordinary_zeros_and_light_rows_cost_no_further_pass(route, monkeypatch):
    monkeypatch.delattr(LocalRows, "on_host")
    x, y, w = sample()
    with gl.diagnostics.capture() as records:
        assert_array_equal(gl.wls(x, 0 * y, w), 0)
        assert gl.wls(x * [1, 0, 1], y, w, penalty=1.0)[1] == 0
        assert_allclose(gl.wls(x, x[:, 1], w), [0, 1, 0], atol=1e-15)
        assert abs(gl.wls(x, y, w, penalty=[0, 1e40, 0])[1]) < 1e-38
        gl.wls(x, y, np.exp(-(np.arange(30.0) ** 2)))
    assert steps(records) == []


def test_the_exact_fit_is_recorded_and_the_tools_read_its_record(route, tmp_path):
    x, y, _ = sample()
    log = tmp_path / "log.jsonl"
    with gl.policy_context(log=str(log)), gl.diagnostics.capture() as records:
        gl.wls(x * 1e200, y)
    [record] = [record for record in records if record.op == "exact_fit"]
    assert (record.route, record.reason, record.shape[0], record.error) == ("cpu", "ill_conditioned", (30, 3), None)
    assert main(["report", str(log)]) == main(["tune", str(log)]) == 0


@pytest.mark.slow
def test_the_exact_fit_never_copies_x_whole():
    x, y, _ = sample(400_000, 10)
    x = np.rint(x * 100) * 2.0**600
    gl.wls(x[:50], y[:50])  # imports
    with gl.policy_context(mode="cpu"):
        _, peak = peak_of(gl.wls, x, y)
    assert peak < x.nbytes / 2


def test_the_decimal_context_of_the_caller_plays_no_part():
    x, y, _ = sample()
    with decimal.localcontext(prec=3, Emax=9, traps=[decimal.Inexact, decimal.FloatOperation]) as context:
        context.clear_flags()
        beta = gl.wls(x[:, [0, 0, 1]] * 1e200, y, penalty=1)
        assert not any(context.flags.values())
    assert_allclose(beta, exact_wls(x[:, [0, 0, 1]] * 1e200, y, penalty=np.eye(3)), rtol=1e-15)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_sums_are_exact_over_many_blocks(container):
    x = np.full((9000, 2), np.nextafter(1, 0))  # every digit is the largest
    x[::1000] = [-5e-324, 1.7e308]
    y, w = x[:, :1] / 3, np.full(9000, np.nextafter(2, 0))
    rows = rational(np.hstack([x, y])[:2])
    expected = rational(w[0]) * (9 * np.outer(rows[0, :2], rows[0]) + 8991 * np.outer(rows[1, :2], rows[1]))
    assert (exact_sums(container(x), y, w) == expected).all()
