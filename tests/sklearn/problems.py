"""Data to fit: scikit-learn's bundled sets, and matrices that are hard on purpose."""

import functools

import numpy as np
from sklearn import datasets


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@functools.cache
def real(name):
    """Diabetes (Efron and others), and breast cancer, wine and iris from the UCI repository, in their own units."""
    options = {"scaled": False} if name == "diabetes" else {}
    return getattr(datasets, f"load_{name}")(return_X_y=True, **options)


def matrix(kind="plain", n=240, p=6):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p))
    if kind == "large means":
        x += np.geomspace(1, 1e7, p)
    elif kind == "graded":
        x *= np.geomspace(1e-2, 1e2, p)
    elif kind == "correlated":  # with a condition of 10⁵, which XᵀX squares
        x = x * np.geomspace(1, 1e-5, p) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    elif kind == "dependent":
        x[:, :3] = np.eye(3)[rng.integers(3, size=n)]
        x[:, -1] = x[:, -2]
    elif kind == "constant":
        x[:, 0], x[:, 1] = 0.1, 0
    else:
        assert kind == "plain"
    return x


def response(x, family="normal", targets=None):
    rng = np.random.default_rng(1)
    centred = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
    columns = 3 if family == "classes" else targets or 1
    eta = centred @ rng.standard_normal((x.shape[1], columns)) / x.shape[1] ** 0.5
    if family == "classes":
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    eta = eta if targets else eta[:, 0]
    if family == "normal":
        return 3 + eta + rng.standard_normal(eta.shape)
    if family == "binary":
        return (rng.logistic(eta) > 0).astype(int)
    return rng.poisson(np.exp(1 + eta / 2)) if family == "counts" else rng.gamma(8, (4 + eta.clip(-2, 2)) / 8)


def weights_for(x, zeros=True):
    weights = np.random.default_rng(2).uniform(0.2, 3, x.shape[0])
    weights[::17] *= not zeros
    return weights
