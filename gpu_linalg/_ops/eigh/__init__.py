"""`eigh`, as a plain line that is not yet routed."""

from typing import Any, cast

import numpy as np


def eigh(a: Any, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True) -> Any:
    a, triangle = np.asarray_chkfinite(a) if check_finite else a, cast(Any, "L" if lower else "U")
    return np.linalg.eigvalsh(a, triangle) if eigvals_only else tuple(np.linalg.eigh(a, triangle))
