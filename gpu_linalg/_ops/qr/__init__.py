"""`qr`, as a plain line that is not yet routed."""

from typing import Any

import numpy as np


def qr(x: Any, mode: str = "reduced") -> Any:
    q, r = np.linalg.qr(x)
    signs = np.where(r.diagonal() < 0, -1.0, 1.0)
    return signs[:, None] * r if mode == "r" else (q * signs, signs[:, None] * r)
