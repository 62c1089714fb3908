"""The mixed-model example against statsmodels' MixedLM, and against the model's dense likelihood."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.mixed_linear_model import MixedLM

import gpu_linalg as gl
from tests.support.routes import over_routes

SCRIPT = Path(__file__).parents[1] / "examples" / "mixed_model.py"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def visits(example):
    """One patient has a single visit, so fewer rows than random effects."""
    visits = example.simulate(60)
    visits.patients[0] = 1_000
    return visits


@pytest.fixture(scope="module")
def theirs(visits):
    return MixedLM(visits.y, visits.x, visits.patients, visits.z).fit(reml=True, method="bfgs", gtol=1e-7)


@over_routes(lambda route: not route.tight)
def test_the_fit_is_that_of_statsmodels(example, visits, theirs, route):
    with gl.diagnostics.capture() as records:
        model = example.fit(visits)
    assert [record.op for record in records].count("grouped_xtwx") == 1
    assert {record.route for record in records if record.op == "potrf"} == {"gpu" if route.ordinals else "cpu"}

    assert_allclose(model.log_likelihood, theirs.llf, rtol=1e-9)
    assert_allclose(model.beta, theirs.fe_params, atol=1e-5)
    assert_allclose(model.covariance, theirs.cov_re, atol=1e-3)
    assert_allclose(model.deviation**2, theirs.scale, rtol=1e-5)
    assert_allclose(model.effects, [theirs.random_effects[each] for each in np.unique(visits.patients)], atol=1e-3)


def test_the_standard_errors_are_those_of_generalised_least_squares(example, visits):
    """statsmodels' own also allow for the uncertainty of the variances, so they differ a little."""
    model = example.fit(visits)
    same = visits.patients[:, None] == visits.patients
    v = same * (visits.z @ model.covariance @ visits.z.T) + model.deviation**2 * np.eye(len(same))
    assert_allclose(model.errors**2, np.linalg.inv(visits.x.T @ np.linalg.solve(v, visits.x)).diagonal(), rtol=1e-9)


def test_the_script_prints_its_fit(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mixed_model.py", "--patients", "50"])
    example.main()
    assert "500 visits by 50 patients" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["mixed_model.py", "--patients", "0"])
    with pytest.raises(SystemExit):
        example.main()
    assert "--patients must be at least 10" in capsys.readouterr().err
