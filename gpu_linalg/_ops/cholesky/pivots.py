"""When a Cholesky factorisation has failed, and the words for it, which are the same on every back end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def failed_pivot(info: int, diagonal: NDArray[Any]) -> int:
    """The first pivot that is not positive and finite, counted from 1; 0 if there is none.

    LAPACK's `info` alone does not do: OpenBLAS and cuSOLVER both let NaN through.
    """
    finite = np.isfinite(diagonal[: info - 1] if info else diagonal)
    return info if finite.all() else int(finite.argmin()) + 1


def not_positive_definite(pivot: int) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(f"the matrix is not positive definite: its leading minor of order {pivot} is not")


def failed_in_stack(index: tuple[int, ...] = ()) -> np.linalg.LinAlgError:
    """Only the whole stack tells the `index`."""
    where = f": the first is at index {index[0] if len(index) == 1 else index}" if index else ""
    return np.linalg.LinAlgError(f"a matrix of the stack is not positive definite{where}")
