"""`grouped_gram`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np

from gpu_linalg._ops.cross import gram


def grouped_gram(x: Any, groups: Any, weights: Any = None) -> Any:
    levels, codes = np.unique(groups, return_inverse=True)
    weights = 1.0 if weights is None else weights
    return np.stack([gram(x, weights * (codes == code)) for code in range(len(levels))])
