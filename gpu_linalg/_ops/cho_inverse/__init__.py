"""`cho_inverse`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np


def cho_inverse(c_and_lower: Any) -> Any:
    c, lower = c_and_lower
    root = np.linalg.inv(np.triu(c.mT if lower else c))
    return root @ root.mT
