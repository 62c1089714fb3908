"""`pivoted_cholesky`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np


def pivoted_cholesky(a: Any, *, tol: float | None = None) -> Any:
    from scipy.linalg import lapack

    r, order, rank, _ = lapack.dpstrf(a, -1.0 if tol is None else tol)
    return np.triu(r[:rank]), order - 1, rank
