"""The examples of docs/many-grams.md run, and give what the page says."""

from pathlib import Path

import numpy as np

from tests.support.pages import blocks_of

PAGE = Path(__file__).parents[2] / "docs" / "many-grams.md"


def test_the_examples():
    bootstrap, groups, factor, folds, explaining = blocks_of(PAGE)
    names = {}
    exec(bootstrap, names)
    x, y, xy = names["x"], names["y"], names["xy"]
    np.testing.assert_allclose(names["std_errors"], np.sqrt(np.linalg.inv(x.T @ x).diagonal()), rtol=0.2)
    exec(groups, names)
    east = names["clinics"] == "east"
    np.testing.assert_allclose(names["estimates"][0], np.linalg.lstsq(x[east], y[east])[0])
    exec(factor, names)
    assert [name for name, gram in names["by_name"].items() if not gram.any()] == ["factor[west]"]
    exec(folds, names)
    np.testing.assert_allclose(names["training"].sum(axis=0), 9 * xy.T @ xy)
    assert eval(explaining, names).op == "grouped_xtwx"
