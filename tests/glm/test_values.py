"""The fit's numbers are statsmodels', for each family and link and on every route."""

import pytest

import gpu_linalg as gl
from tests.glm.problems import MODELS, assert_equals_statsmodels, by_statsmodels, problem, title


@pytest.mark.parametrize(("family", "link"), MODELS, ids=title)
def test_each_family_and_link_with_weights_and_an_offset(route, family, link):
    x, y, weights, offset = problem(family, link, rows=200)
    with route.limited(10 * x.nbytes), gl.diagnostics.capture() as records:
        fit = gl.glm(x, y, family, link, weights, offset)
    assert_equals_statsmodels(fit, by_statsmodels(x, y, family, link, weights, offset))
    route.assert_took(next(record for record in records if record.op == "xtwx"), "xtwx")
    assert "asarray" not in {record.op for record in records}
