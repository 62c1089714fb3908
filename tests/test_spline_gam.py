"""The spline example against a dense mixed-model computation that shares none of its algebra."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space

SCRIPT = Path(__file__).parents[1] / "examples" / "spline_gam.py"


@pytest.fixture(scope="module")
def gam():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def dense(gam):
    """The design and the roots of the penalties, with the season's mean constrained to zero."""

    def bump(distance):
        return (np.maximum(2 - np.abs(distance), 0) ** 3 - 4 * np.maximum(1 - np.abs(distance), 0) ** 3) / 6

    years, y = gam.mauna_loa()
    k, m = gam.TREND_SIZE, gam.SEASON_SIZE
    centred = null_space(np.ones((1, m)))
    trend = bump((years[:, None] - 1958) / 44 * (k - 3) - np.arange(k) + 1)
    season = bump((years[:, None] % 1 * m - np.arange(m) + 1 + m / 2) % m - m / 2)
    roots = np.diff(np.eye(k), 2, axis=0), np.diff(np.vstack([centred, centred[:2]]), 2, axis=0)
    return SimpleNamespace(years=years, y=y, trend=trend, x=np.hstack([trend, season @ centred]), roots=roots)


def reml(dense, smoothing):
    """From the marginal law of the contrasts that a straight line does not affect."""
    line = np.linalg.qr(np.column_stack([np.ones(len(dense.y)), dense.years]))[0]
    random = dense.x @ block_diag(*[np.linalg.pinv(r) / s**0.5 for r, s in zip(dense.roots, smoothing, strict=True)])
    y, random = (part - line @ (line.T @ part) for part in (dense.y, random))
    directions, sizes, _ = np.linalg.svd(random, full_matrices=False)
    along = directions.T @ y
    squares = np.sum((y - directions @ along) ** 2) + np.sum(along**2 / (1 + sizes**2))
    return (len(y) - 2) * np.log(squares) + np.log1p(sizes**2).sum()


@pytest.mark.slow
def test_the_fit_and_its_errors(gam, dense, route):
    model = gam.fit(dense.years, dense.y)
    root = block_diag(*[s**0.5 * r for r, s in zip(dense.roots, model.smoothing, strict=True)])
    inverse = np.linalg.pinv(np.vstack([dense.x, root]))
    beta = inverse[:, : len(dense.y)] @ dense.y
    deviation = np.sqrt((np.sum((dense.y - dense.x @ beta) ** 2) + np.sum((root @ beta) ** 2)) / (len(dense.y) - 2))

    values, errors = gam.predict(model, gam.design(dense.years))
    assert_allclose(values, dense.x @ beta, rtol=1e-10)
    assert_allclose(errors, deviation * np.linalg.norm(dense.x @ inverse, axis=1), rtol=1e-8)
    values, errors = gam.predict(model, gam.design(dense.years, season=False))
    assert_allclose(values, dense.trend @ beta[: gam.TREND_SIZE], rtol=1e-10)
    assert_allclose(errors, deviation * np.linalg.norm(dense.trend @ inverse[: gam.TREND_SIZE], axis=1), rtol=1e-4)
    assert_allclose(model.degrees_of_freedom.sum(), np.sum(dense.x.T * inverse[:, : len(dense.y)]), rtol=1e-8)


@pytest.mark.slow
def test_the_smoothing_maximises_the_restricted_likelihood(gam, dense):
    smoothing = gam.fit(dense.years, dense.y).smoothing
    for change in ([1.02, 1], [0.98, 1], [1, 1.02], [1, 0.98]):
        assert reml(dense, smoothing) < reml(dense, smoothing * change)


@pytest.mark.slow
def test_the_script_writes_its_plot(gam, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["spline_gam.py", "--plot", str(tmp_path / "fit")])
    gam.main()
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "2,225 weeks" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["spline_gam.py", "--plot", str(tmp_path / "missing" / "fit.svg")])
    with pytest.raises(SystemExit, match=r"cannot write the plot.*fit\.svg"):
        gam.main()


@pytest.mark.parametrize("module", ["matplotlib.figure", "statsmodels.datasets.co2"])
@pytest.mark.slow
def test_a_missing_package_gives_the_command_that_installs_it(gam, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys, "argv", ["spline_gam.py"])
    with pytest.raises(SystemExit, match=f"pip install {module.partition('.')[0]}"):
        gam.main()
