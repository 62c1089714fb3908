"""The classes in the originals' place."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_they_then_count_the_originals_instances_as_their_own():
    program = """
import gpu_linalg as gl, gpu_linalg.sklearn as ours
from sklearn import linear_model
ridge, validated = linear_model.Ridge(), linear_model.LogisticRegressionCV()
assert not isinstance(ridge, ours.Ridge) and not isinstance(validated, ours.LogisticRegression)
gl.install()
assert linear_model.Ridge is ours.Ridge
assert isinstance(ridge, ours.Ridge) and isinstance(validated, ours.LogisticRegression)
assert not isinstance(ridge, ours.RidgeCV)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
