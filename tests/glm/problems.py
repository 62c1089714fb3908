"""Seeded problems for each family and link, and statsmodels' answers to them."""

import warnings

import numpy as np
import pytest
from scipy import special
from threadpoolctl import threadpool_limits

from tests.support.routes import over_routes

TWEEDIE, NEGATIVE_BINOMIAL = ("tweedie", 1.4), ("negative_binomial", 0.6)
POSITIVE_LINKS = ("log", "identity", "inverse", "sqrt")
FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", TWEEDIE, NEGATIVE_BINOMIAL)
MODELS = [
    *[("binomial", link) for link in ("logit", "probit", "cloglog", "log", "identity")],
    *[
        (family, link)
        for family in ("gaussian", "poisson", "gamma", "inverse_gaussian", TWEEDIE, NEGATIVE_BINOMIAL)
        for link in POSITIVE_LINKS
    ],
    (("tweedie", 0), "log"),
    (("tweedie", 2.5), "log"),
]
# The mean for each η, and an η well inside the range.
MEANS = {
    "identity": (lambda eta: eta, 0.5),
    "log": (np.exp, -0.8),
    "logit": (special.expit, 0.4),
    "probit": (special.ndtr, 0.4),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), -0.5),
    "inverse": (np.reciprocal, 0.6),
    "sqrt": (np.square, 1.2),
}
# Several simulated devices, or one that streams, take too long for every case.
on_quick_routes = over_routes(lambda route: not route.simulated or route.name == "simulated-1")


def title(value):
    return "-".join(map(str, value)) if isinstance(value, tuple) else str(value)


def responses(family, mu, random):
    match family:
        case "gaussian" | ("tweedie", 0):
            return random.normal(mu, 0.3)
        case "binomial":
            return random.binomial(1, mu).astype(float)
        case "poisson":
            return random.poisson(mu).astype(float)
        case "inverse_gaussian":
            return random.wald(mu, 8)
        case ("negative_binomial", alpha):
            return random.poisson(mu * random.gamma(1 / alpha, alpha, len(mu))).astype(float)
        case ("tweedie", power) if power < 2:
            return random.gamma(2 * random.poisson(2 * mu), 0.25)
    return random.gamma(5, mu / 5)


def problem(family="poisson", link="log", rows=400, columns=4, seed=0):
    """X, whose first column is the intercept, y, weights and an offset."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, columns))
    x[:, 0] = 1
    mean, level = MEANS[link]
    beta, offset = random.uniform(-0.3, 0.3, columns) / columns, random.uniform(-0.05, 0.05, rows)
    beta[0] = level
    return x, responses(family, mean(x @ beta + offset), random), random.uniform(0.5, 2, rows), offset


def by_statsmodels(x, y, family, link, weights=None, offset=None):
    """Iterated until its coefficients stand still, since its default rule leaves them about five digits."""
    sm = pytest.importorskip("statsmodels.api")
    links, families = sm.families.links, sm.families
    kinds = {"identity": links.Identity, "log": links.Log, "logit": links.Logit, "probit": links.Probit}
    function = {**kinds, "cloglog": links.CLogLog, "inverse": links.InversePower, "sqrt": links.Sqrt}[link]()
    # On a busy machine, LAPACK's threads spend far longer waiting for each other than on so small a problem.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        match family:
            case ("tweedie", power):
                distribution = families.Tweedie(function, var_power=power, check_link=False)
            case ("negative_binomial", alpha):
                distribution = families.NegativeBinomial(function, alpha=alpha, check_link=False)
            case _:
                distribution = getattr(families, family.title().replace("_", ""))(function, check_link=False)
        model = sm.GLM(y, x, distribution, var_weights=weights, offset=offset)
        return model.fit(maxiter=60, tol_criterion="params", atol=0, rtol=1e-13)


def assert_equals_statsmodels(fit, theirs, tolerance=1e-8):
    assert fit.converged
    np.testing.assert_allclose(fit.coef, theirs.params, rtol=tolerance)
    np.testing.assert_allclose(fit.std_errors, theirs.bse, rtol=tolerance)
    np.testing.assert_allclose([fit.deviance, fit.dispersion], [theirs.deviance, theirs.scale], rtol=tolerance)
    np.testing.assert_allclose(
        fit.predict(theirs.model.exog, getattr(theirs.model, "offset", None)), theirs.mu, rtol=tolerance
    )
    assert fit.edf == len(fit.coef)


def assert_same_fit(fit, expected, tolerance=1e-9):
    assert fit.converged
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=tolerance, atol=tolerance * expected.std_errors.min())
    np.testing.assert_allclose(fit.std_errors, expected.std_errors, rtol=10 * tolerance)
    for name in ("deviance", "dispersion", "edf"):
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), rel=tolerance)
