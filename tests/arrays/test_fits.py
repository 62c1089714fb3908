"""A fit's step is one function, which runs unchanged on NumPy arrays and on Arrays."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import gpu_linalg as gl
from tests.arrays.twins import assert_same, conversions
from tests.robustness.helpers import gpu_if_possible, warned

ROWS, COLUMNS, CLASSES = 1500, 4, 3


def newton(X, weights, score):
    return np.linalg.solve(gl.gram(X, weights), X.T @ score)


def poisson(X, y, beta):
    mu = np.exp(X @ beta)
    return newton(X, mu, y - mu), 2 * np.sum(special.xlogy(y, y / mu) - (y - mu))


def logistic(X, y, beta):
    eta = X @ beta
    p = special.expit(eta)
    return newton(X, p * (1 - p), y - p), -2 * np.where(y, special.log_expit(eta), special.log_expit(-eta)).sum()


def probit(X, y, beta):
    eta = X @ beta
    p = np.clip(special.ndtr(eta), 1e-10, 1 - 1e-10)
    density = np.exp(-0.5 * eta**2) / np.sqrt(2 * np.pi)
    ratio = density / (p * (1 - p))
    return newton(X, density * ratio, (y - p) * ratio), -2 * special.log_ndtr((2 * y - 1) * eta).sum()


def gamma(X, y, beta):
    eta = X @ beta
    ratio = y / np.exp(eta)
    return gl.wls(X, eta + ratio - 1, np.ones_like(eta)) - beta, 2 * np.sum(ratio - 1 - np.log(ratio))


def tweedie(X, y, beta, power=1.5):
    mu = X @ beta
    np.exp(mu, out=mu)
    mu[mu < 1e-10] = 1e-10
    units = y ** (2 - power) / ((1 - power) * (2 - power))
    units -= y * mu ** (1 - power) / (1 - power)
    units += mu ** (2 - power) / (2 - power)
    return newton(X, mu ** (2 - power), (y - mu) * mu ** (1 - power)), 2 * len(y) * units.mean()


def multinomial(X, Y, beta):
    eta = X @ beta
    eta -= eta.max(axis=1, keepdims=True)
    P = np.exp(eta)
    total = P.sum(axis=1)
    P /= total[:, None]
    free = range(1, CLASSES)
    information = np.block([[gl.gram(X, P[:, j] * ((j == k) - P[:, k])) for k in free] for j in free])
    step = np.zeros_like(beta)
    step[:, 1:] = np.linalg.solve(information, (X.T @ (Y - P)[:, 1:]).T.ravel()).reshape(CLASSES - 1, -1).T
    return step, -2 * np.sum(Y * (eta - np.log(total)[:, None]))


def data_for(step):
    generator = np.random.default_rng(1)
    x = generator.normal(size=(ROWS, COLUMNS))
    eta = x @ np.linspace(-0.3, 0.4, COLUMNS)
    if step is multinomial:
        classes = np.argmax(eta[:, None] * np.arange(CLASSES) + generator.gumbel(size=(ROWS, CLASSES)), axis=1)
        return x, np.eye(CLASSES)[classes], np.zeros((COLUMNS, CLASSES))
    counts, positive = generator.poisson(np.exp(eta)), generator.gamma(2, np.exp(eta) / 2)
    success = eta + generator.normal(size=ROWS) > 0
    responses = {poisson: counts, logistic: success, probit: success * 1.0, gamma: positive, tweedie: counts * positive}
    return x, responses[step], np.zeros(COLUMNS)


def fitted(step, X, y, beta, steps):
    for _ in range(steps):
        change, deviance = step(X, y, beta)
        beta = beta + change
    return beta, deviance


each_family = pytest.mark.parametrize("step", [poisson, logistic, probit, gamma, tweedie, multinomial])


@pytest.mark.slow
@each_family
def test_once_warm_nothing_of_n_rows_moves(route, step):
    x, response, start = data_for(step)
    with gl.policy_context(mode="cpu"):
        expected = fitted(step, x, response, start, 4)
    with gl.asarray(x) as X, gl.asarray(response) as y:
        beta, _ = fitted(step, X, y, start, 3)
        before = gl.diagnostics.summary()
        with gl.diagnostics.capture() as records:
            result = fitted(step, X, y, beta, 1)
        after = gl.diagnostics.summary()
    assert_same(result, expected, ulps=10_000)
    assert not conversions(records)
    assert {"map", "reduce"} <= {record.op for record in records}
    assert {record.route for record in records if ROWS in record.shape[0]} == {"gpu" if route.ordinals else "cpu"}
    if not route.tight:
        assert max(record.bytes_in + record.bytes_out for record in records) < ROWS
        assert (after.resident_bytes_in, after.resident_bytes_out) == (
            before.resident_bytes_in,
            before.resident_bytes_out,
        )


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("step", [poisson, tweedie, multinomial])
def test_a_lost_device_gives_the_right_value_or_an_error(step, count):
    x, response, start = data_for(step)
    expected, outcomes = fitted(step, x, response, start, 2), set()

    def fit(failing_after=None):
        with gl.testing.simulated_devices(count) as devices, gl.policy_context(mode="gpu"):
            X, y = gl.asarray(x), gl.asarray(response)
            with X, y, gpu_if_possible(), warned():
                before = devices[-1].commands
                if failing_after is not None:
                    devices[-1].fail(failing_after)
                assert_same(fitted(step, X, y, start, 2), expected, ulps=10_000)
                return devices[-1].commands - before

    for after in np.linspace(0, fit() - 1, 12, dtype=int):
        try:
            fit(after)
            outcomes.add("right")
        except gl.DeviceError:
            outcomes.add("error")
    assert "error" in outcomes


def test_the_manuals_examples_run(route):
    page = (Path(__file__).parents[2] / "docs" / "arrays.md").read_text(encoding="utf-8")
    names = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)).replace("10_000", "300"), names)
        np.testing.assert_allclose(names["beta"], [0.3, -0.2, 0.1], atol=0.2)
    finally:
        names.clear()
