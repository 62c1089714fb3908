"""`solve`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np


def solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b)
