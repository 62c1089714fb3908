"""scikit-learn's checks of the data, without their copies and passes, and holding the data for one fit."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import _check_sample_weight, validate_data  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._handover import HandOver, method_of

# The operations read these as they are. scikit-learn converts any other type to the first.
READABLE = [np.float64, np.float32, np.bool_, *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))]
NOT_FINITE = "X holds NaN, infinity or numbers near overflow"
# Nobody forms XᵀX of a much wider matrix.
_WIDEST_GRAM = 4096


def validated(model: Any, X: Any, y: Any, *, dtype: Any = READABLE, **checks: Any) -> tuple[Any, Any]:
    """X may still hold NaN, which its first product shows. An `Array` stays one, so that it is not uploaded again."""
    values = X.numpy() if isinstance(X, gl.Resident) else X
    formats = ["csr", "csc"] if method_of(model) == "iterative" else "csr"  # each XᵀWX would convert it again
    checked, y = validate_data(model, values, y, accept_sparse=formats, dtype=dtype, ensure_all_finite=False, **checks)
    if checked.dtype not in READABLE:
        raise HandOver(f"X has the type {checked.dtype}")
    if sparse.issparse(y):
        raise HandOver("y is sparse")
    return X if isinstance(X, gl.Array) and X.dtype == checked.dtype else checked, y


def float_type(X: Any) -> np.dtype[Any]:
    """What scikit-learn would convert X to, and so the type of the coefficients."""
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)


def checked_weights(sample_weight: Any, y: Any, dtype: np.dtype[Any]) -> Any:
    if sample_weight is None:
        return None
    weights = _check_sample_weight(sample_weight, y, dtype=dtype)
    if not weights.min() >= 0:
        raise HandOver("a weight is negative")
    return weights


def hold(values: Any, held: ExitStack) -> Any:
    """An `Array` until the fit ends. Lending a view leaves the caller's array writeable, for other threads too."""
    if values is None or isinstance(values, gl.Array):
        return values
    if isinstance(values, np.ndarray):
        return held.enter_context(gl.asarray(values.view()))
    # To hold a sparse matrix is to copy it, which only an upload is worth.
    return held.enter_context(gl.asarray(values)) if _goes_to_a_device(values) else values


def _goes_to_a_device(X: Any) -> bool:
    policy, (n, p) = gl.get_policy(), X.shape
    if policy.mode != "auto":
        return policy.mode == "gpu"
    step = gl.explain(gl.gram, X, (n,)) if p <= _WIDEST_GRAM else gl.explain(gl.matmul, X, (p,))
    return step.route == "gpu"


def column_sums(X: Any, values: Any) -> Array:
    """XᵀV. For a dense X and a few columns of values, BLAS is twice as quick with those on the left."""
    sums: Array = gl.crossprod(values, X).T if values.ndim == 2 and isinstance(X, gl.Array) else gl.crossprod(X, values)
    return sums
