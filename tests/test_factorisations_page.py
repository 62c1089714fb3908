"""The examples of docs/factorisations.md run, and their numbers are those of the textbook's formulas."""

from pathlib import Path

import numpy as np

from tests.support.pages import blocks_of

PAGE = Path(__file__).parents[1] / "docs" / "factorisations.md"


def test_the_examples_run_in_their_order():
    names = {}
    exec("\n".join(blocks_of(PAGE)), names)
    x, y = names["x"], names["y"]
    beta, [rss], *_ = np.linalg.lstsq(x, y)
    np.testing.assert_allclose(names["beta"], beta)
    np.testing.assert_allclose(names["std_errors"] ** 2, rss / 996 * np.linalg.inv(x.T @ x).diagonal())
    np.testing.assert_allclose(names["logdet"], np.linalg.slogdet(x.T @ x).logabsdet)
    np.testing.assert_allclose(names["coefs"][1], np.linalg.lstsq(x[20:40], y[20:40])[0])
