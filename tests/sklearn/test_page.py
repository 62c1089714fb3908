"""The examples of docs/sklearn.md run, and do what the page says."""

from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from tests.sklearn.comparing import own_fits
from tests.support.pages import blocks_of

PAGE = Path(__file__).parents[2] / "docs" / "sklearn.md"


@pytest.mark.slow
@own_fits
def test_the_examples(capsys):
    fit, left_to_parent, shared = blocks_of(PAGE)
    names = {}
    with gl.diagnostics.capture() as records:
        exec(fit, names)
    assert "xtwx" in {record.op for record in records}
    np.testing.assert_allclose(names["model"].coef_[:3], [0.3, 0, 0], atol=0.02)
    exec(left_to_parent, names)
    assert "solver='lsqr'" in capsys.readouterr().out
    with gl.diagnostics.capture() as records:
        exec(shared, names)
    assert [record.op for record in records if record.op in ("xtwx", "fit")] == ["xtwx"] * 3
