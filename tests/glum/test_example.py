"""The glum example against statsmodels and glum."""

import runpy
import sys
from pathlib import Path

import glum
import numpy as np
import pytest
import statsmodels.api as sm

import gpu_linalg as gl
from tests.support.routes import over_routes

SCRIPT = str(Path(__file__).parents[2] / "examples" / "glum_fit.py")


@pytest.mark.slow
@over_routes(lambda route: route.name in ("host", "gpu-1"))
def test_it_prints_both_fits(route, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SCRIPT])
    with gl.diagnostics.capture() as records:
        runpy.run_path(SCRIPT, run_name="__main__")
    _, table, summary = capsys.readouterr().out.split("\n\n", 2)
    coefficients, errors, penalised = np.array([line.split()[1:] for line in table.splitlines()[1:]], float).T
    assert "xtwx" in summary
    assert {record.route for record in records} == {"gpu" if route.real else "cpu"}

    data = sm.datasets.randhie.load_pandas()
    expected = sm.GLM(data.endog, sm.add_constant(data.exog), family=sm.families.Poisson()).fit(cov_type="HC0")
    np.testing.assert_allclose(coefficients, expected.params, atol=1e-7)
    np.testing.assert_allclose(errors, expected.bse, rtol=1e-3)  # glum corrects for the degrees of freedom
    model = glum.GeneralizedLinearRegressorCV(family="poisson", l1_ratio=0.5, n_alphas=10, scale_predictors=True, cv=5)
    np.testing.assert_allclose(penalised[1:], model.fit(data.exog, data.endog).coef_, atol=1e-8)


@pytest.mark.parametrize(("module", "remedy"), [("glum", '"glum>='), ("statsmodels.datasets", "statsmodels")])
def test_a_missing_package_gets_its_command(monkeypatch, module, remedy):
    monkeypatch.delitem(sys.modules, "gpu_linalg.glum", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=f"pip install {remedy}"):
        runpy.run_path(SCRIPT, run_name="__main__")
