"""`batched_gram`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np

from gpu_linalg._ops.cross import gram


def batched_gram(x: Any, weights: Any) -> Any:
    return np.stack([gram(x, column) for column in np.asarray(weights).T])
