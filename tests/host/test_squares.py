"""The ways through `eigh`, `cho_inverse` and `pivoted_cholesky` that only another LAPACK takes."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.host import drivers, libraries
from gpu_linalg._ops.eigh import host as eigh_host
from tests.contract.test_eigh import assert_decomposes
from tests.support.samples import definite
from tests.support.squares import assert_close, use_threads


def test_eigh_refuses_a_workspace_that_lapack_cannot_count(monkeypatch):
    monkeypatch.setattr(eigh_host, "LARGEST_SIZE", 20_000)
    monkeypatch.setattr(drivers.Lapack, "has_wide_integers", lambda self: False)
    a = np.eye(100, dtype=np.float32)
    with pytest.raises(ValueError, match="32-bit integers"):
        gl.eigh(a)
    assert_close(gl.eigh(a, eigvals_only=True), np.ones(100))


def test_scipys_lapack_serves_where_numpy_exports_none(monkeypatch):
    """Its integers have 32 bits."""
    names = []
    use_threads(monkeypatch, 4)
    monkeypatch.setattr(drivers, "has_usable_pool", lambda: True)
    monkeypatch.setattr(libraries, "numpy_function", lambda name: names.append(name) or libraries.scipy_function(name))
    assert not drivers.Lapack(np.dtype(float), 4).has_wide_integers()
    a, single = definite(260, 260), definite(70, 70).astype(np.float32)
    assert_decomposes(single, *gl.eigh(single), np.float32)
    assert_close(gl.cho_inverse(gl.cho_factor(a)), np.linalg.inv(a))
    r, order, _ = gl.pivoted_cholesky(a)
    assert_close(r.T @ r, a[order][:, order])
    assert names == ["dgetrf", "ssyevd", "dpotrf", "dpotri", "dpstrf"]
