"""`cho_logdet`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np


def cho_logdet(c_and_lower: Any) -> Any:
    return 2 * np.log(np.abs(np.linalg.diagonal(c_and_lower[0]))).sum(axis=-1)
