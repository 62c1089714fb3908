"""What users pass works, is left as it was, or is refused with its cause."""

import numpy as np
import pytest
import scipy.sparse

import gpu_linalg as gl
from tests.glm.problems import assert_same_fit, on_quick_routes, problem

pd = pytest.importorskip("pandas")

x, y, weights, offset = problem(rows=100)
x = np.round(x * 8)  # so that every type holds it exactly
FORMS = {
    "list": lambda: x.tolist(),
    "int8": lambda: x.astype(np.int8),
    "float32": lambda: x.astype(np.float32),
    "long double": lambda: x.astype(np.longdouble),
    "F order": lambda: np.asfortranarray(x),
    "strided": lambda: np.repeat(x, 2, axis=0)[::2],
    "pandas": lambda: pd.DataFrame(x).astype({1: int}),
    "polars": lambda: pytest.importorskip("polars").DataFrame(x),
    "tabmat": lambda: pytest.importorskip("tabmat").DenseMatrix(x),
    "csc": lambda: scipy.sparse.csc_array(x),
    "design": lambda: gl.hstack([x[:, :2], scipy.sparse.csr_array(x[:, 2:])]),
    "Resident": lambda: gl.resident(x.copy()),
    "Array": lambda: gl.asarray(x.copy()),
    "part of an Array": lambda: gl.asarray(np.vstack([x, x]))[100:],
    "transpose of an Array": lambda: gl.asarray(x.T.copy()).T,
    "resident design": lambda: gl.resident(gl.design(x.copy())),
    "design of Arrays": lambda: gl.asarray(scipy.sparse.csr_array(x)),
}


def expected():
    with gl.policy_context(mode="cpu"):
        return gl.glm(x, y, "poisson", weights=weights, offset=offset)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("route", ["host", "simulated"])
def test_each_kind_of_x(form, route):
    with gl.testing.simulated_devices(count=2), gl.policy_context(mode="cpu" if route == "host" else "gpu"):
        given = FORMS[form]()
        with gl.diagnostics.capture() as records:
            fit = gl.glm(given, y, "poisson", weights=weights, offset=offset)
        assert {record.route for record in records if record.op == "xtwx"} == {"cpu" if route == "host" else "gpu"}
        assert_same_fit(fit, expected())
        np.testing.assert_allclose(fit.predict(given, offset), np.exp(x @ fit.coef + offset), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("form", [list, pd.Series, gl.asarray, gl.resident, lambda v: v[:, None]])
@on_quick_routes
def test_each_kind_of_vector(route, form):
    vectors = [form(vector.copy()) for vector in (y.astype(np.int16), weights, offset)]
    assert_same_fit(gl.glm(x, vectors[0], "poisson", None, *vectors[1:]), expected())


def test_many_rows_on_the_host_are_arrays_too():
    many = [np.tile(each, (600, 1)[: each.ndim]) for each in (x, y, weights / 600, offset)]
    with gl.policy_context(mode="cpu"), gl.diagnostics.capture() as records:
        assert_same_fit(gl.glm(*many[:2], "poisson", None, *many[2:]), expected())
    assert "map" in {record.op for record in records}


def test_a_table_stands_for_its_design():
    table = pd.DataFrame({"dose": x[:, 1], "arm": np.where(x[:, 2] > 0, "b", "a")})
    fit = gl.glm(table, y, "poisson")
    assert fit.columns == ["dose", "arm[a]", "arm[b]"]
    assert_same_fit(fit, gl.glm(gl.design(table).toarray(), y, "poisson"))


def test_two_whole_factors_are_refused_with_the_way_out():
    table = pd.DataFrame({"arm": np.where(x[:, 2] > 0, "b", "a"), "site": np.where(x[:, 3] > 0, "q", "p")})
    with pytest.raises(np.linalg.LinAlgError, match=r"glm: .*column 'site\[q\]'.*drop_first=True"):
        gl.glm(table, y, "poisson")


def test_no_columns_give_the_deviance_of_the_offset():
    fit = gl.glm(np.empty((2, 0)), [1, 5], "gaussian", offset=[2, 3])
    assert (fit.coef.shape, fit.deviance, fit.dispersion, fit.converged) == ((0,), 5, 2.5, True)


def test_labels_that_differ_warn():
    with pytest.warns(UserWarning, match="labels of the rows of x differ from those of offset"):
        gl.glm(pd.DataFrame(x), y, "poisson", offset=pd.Series(offset)[::-1])


def changed(array, value):
    copy = array.copy()
    copy.flat[7] = value
    return copy


REFUSED = [
    ({"y": changed(y, -1234)}, "y is out of range: the poisson family needs values 0 or more"),
    ({"y": changed(y > 0, 0) * 1234, "family": "binomial"}, "y is out of range.*from 0 to 1"),
    ({"family": "gamma"}, "y is out of range.*above 0"),
    ({"family": ("tweedie", 2.5)}, "y is out of range.*above 0"),
    ({"y": changed(y, np.nan)}, "y must not contain infs or NaNs"),
    ({"y": y + 0j}, "y is complex"),
    ({"y": y[1:]}, "y of shape"),
    ({"y": np.column_stack([y, y])}, "y of shape"),
    ({"y": y * 1e200, "family": "gaussian"}, "deviance overflows"),
    ({"x": changed(x, np.nan)}, "glm: x must not contain infs or NaNs"),
    ({"x": changed(x, np.inf), "start": np.zeros(4)}, "glm: x must not contain infs or NaNs"),
    ({"x": changed(x, np.nan), "weights": np.arange(100) != 1}, "glm: x must not contain infs or NaNs"),
    ({"x": x[:, 0]}, "x must be a matrix"),
    ({"x": x[:0], "y": y[:0]}, "x has no rows"),
    ({"x": gl.design(x).T}, "transpose of a design"),
    ({"x": x[:, 1:], "link": "identity"}, "found no coefficients whose means are in range"),
    ({"weights": changed(weights, -1234)}, "weights must not be negative"),
    ({"weights": changed(weights, np.inf)}, "weights must not contain"),
    ({"weights": 0 * weights}, "all the weights are zero"),
    ({"offset": changed(offset, -np.inf)}, "offset must not contain"),
    ({"penalty": -1}, "penalty must not be negative"),
    ({"penalty": np.ones(3)}, "penalty of shape"),
    ({"penalty": 1e6 * (1 - np.eye(4))}, "glm: .*not positive definite"),
    ({"start": [np.nan] * 4}, "start must not contain"),
    ({"start": [-1, 0, 0, 0], "link": "identity"}, "start gives means that are out of range"),
    ({"family": "Poisson"}, "family must be 'gaussian', .*not 'Poisson'"),
    ({"family": "tweedie"}, r"\('tweedie', power\)"),
    ({"family": y + 1234}, "not this ndarray"),
    ({"family": ("tweedie", 0.5)}, "no Tweedie family has the power"),
    ({"family": ("negative_binomial", 0)}, "alpha must be above 0"),
    ({"link": "cauchit"}, "link must be one of"),
    ({"tol": np.nan}, "tol must be"),
    ({"max_iter": 0}, "max_iter must be"),
    ({"dependent": "drop"}, "dependent must be"),
]


@pytest.mark.parametrize(("change", "message"), REFUSED, ids=[message for _, message in REFUSED])
@pytest.mark.parametrize("mode", ["cpu", "gpu"])
def test_bad_input_is_refused_with_its_cause(change, message, mode):
    with (
        gl.testing.simulated_devices(),
        gl.policy_context(mode=mode),
        pytest.raises(ValueError, match=message) as caught,
    ):
        gl.glm(**{"x": x, "y": y, "family": "poisson", **change})
    assert "1234" not in str(caught.value)
    assert x.flags.writeable
