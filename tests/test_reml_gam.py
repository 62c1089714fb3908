"""The REML example against a dense fit in plain B-splines, whose dependent directions a pseudoinverse leaves out."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space

import gpu_linalg as gl
from tests.support.oracle import one_blas_thread
from tests.support.routes import over_routes

SCRIPT = Path(__file__).parents[1] / "examples" / "reml_gam.py"
ROWS, DEPENDENT = 3_000, 4  # each of the four splines can carry the intercept

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _small_matrices():
    with one_blas_thread():
        yield


@pytest.fixture(scope="module")
def gam():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def dense(gam):
    policies, claims = gam.simulate(ROWS)

    def splines(name, size):
        position = np.linspace(0, size - 3, len(gam.GRIDS[name]))[:, None]
        distance = np.abs(position - np.arange(size) + 1)
        return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6

    def roughness(size):
        differences = np.diff(np.eye(size), 2, axis=0)
        return differences.T @ differences

    k, m = gam.CURVE_SIZE, gam.MAP_SIZE
    east, north = (splines(name, m)[policies[name]] for name in ("east", "north"))
    curves = [splines(name, k)[policies[name]] for name in ("age", "power", "day")]
    surface = (east[:, :, None] * north[:, None]).reshape(ROWS, -1)
    x = np.hstack([np.ones((ROWS, 1)), *curves, surface, np.eye(gam.BROKERS)[policies["broker"]]])

    def blocks(smoothing):
        """Of the penalty, each with the number of directions that it leaves free."""
        across = smoothing[3] * np.kron(roughness(m), np.eye(m)) + smoothing[4] * np.kron(np.eye(m), roughness(m))
        along = [(each * roughness(k), 2) for each in smoothing[:3]]
        return [(np.zeros((1, 1)), 1), *along, (across, 4), (smoothing[5] * np.eye(gam.BROKERS), 0)]

    lost = null_space(x.T @ x + block_diag(*[block for block, _ in blocks(np.ones(6))]), rcond=1e-11)
    assert lost.shape[1] == DEPENDENT
    return SimpleNamespace(policies=policies, y=claims, x=x, blocks=blocks, lost=lost, age=splines("age", k))


def reference(dense, smoothing, start=None):
    """Newton's method to rounding, then Laplace's approximation written out."""
    x, y, blocks = dense.x, dense.y, dense.blocks(smoothing)
    s, along_lost = block_diag(*[block for block, _ in blocks]), dense.lost @ dense.lost.T
    beta = np.zeros(len(s)) if start is None else start
    for _ in range(12 if start is None else 4):
        mu = np.exp(x @ beta)
        information = x.T * mu @ x
        beta = beta + np.linalg.solve(information + s + along_lost, x.T @ (y - mu) - s @ beta)
    covariance = np.linalg.inv(information + s + along_lost) - along_lost
    reml = 2 * (mu.sum() - y @ np.log(mu)) + beta @ s @ beta + np.linalg.slogdet(information + s + along_lost)[1]
    reml -= sum(np.log(np.linalg.eigvalsh(block)[free:]).sum() for block, free in blocks)
    return SimpleNamespace(beta=beta, covariance=covariance, freedom=np.sum(covariance * information), reml=reml)


@over_routes(lambda route: not route.tight)
def test_the_fit_and_its_errors(gam, dense, route):
    terms = gam.terms_of(dense.policies)
    with gl.diagnostics.capture() as records:
        model = gam.fit(terms, dense.y)
    passes = [record for record in records if record.op == "xtwx"]
    assert [record.route for record in passes] == ["gpu" if route.ordinals else "cpu"] * model.passes
    expected, x = reference(dense, model.smoothing), gl.hstack([term.columns for term in terms.values()])

    assert model.rank == np.count_nonzero(model.beta) == dense.x.shape[1] - DEPENDENT
    assert_allclose(x @ model.beta, dense.x @ expected.beta, atol=1e-6)
    assert_allclose(model.beta[-gam.BROKERS :], expected.beta[-gam.BROKERS :], atol=1e-6)
    assert_allclose(model.degrees_of_freedom.sum(), expected.freedom, rtol=1e-4)
    own, centred = slice(1, 1 + gam.CURVE_SIZE), dense.age - dense.age.mean(axis=0)
    values, errors = gam.effect(model, terms, "age")
    assert_allclose(values, centred @ expected.beta[own], atol=1e-6)
    assert_allclose(errors**2, np.diag(centred @ expected.covariance[own, own] @ centred.T), rtol=1e-3)


def test_the_smoothing_maximises_the_restricted_likelihood(gam, dense):
    smoothing = gam.fit(gam.terms_of(dense.policies), dense.y).smoothing
    best = reference(dense, smoothing)
    for change in np.exp(0.02 * np.eye(len(smoothing))):
        up, down = (reference(dense, each, best.beta).reml for each in (smoothing * change, smoothing / change))
        assert best.reml < min(up, down)
        assert abs(up - down) / 0.04 < 3e-3  # the slope in the logarithm


def test_the_script_reports_its_time_and_writes_its_plot(gam, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["reml_gam.py", "--rows", "1000", "--plot", str(tmp_path / "fit")])
    gam.main()
    printed = capsys.readouterr().out
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "1,000 policies: 313 coefficients, of rank 309" in printed
    assert 0 < float(re.search(r"([\d.]+)% of that was routed", printed)[1]) <= 100


def test_too_few_rows_and_a_missing_package_get_messages(gam, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["reml_gam.py", "--rows", "0"])
    with pytest.raises(SystemExit):
        gam.main()
    assert "--rows must be at least 1000" in capsys.readouterr().err
    monkeypatch.setattr(sys, "argv", ["reml_gam.py"])
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(SystemExit, match="pip install matplotlib"):
        gam.main()
