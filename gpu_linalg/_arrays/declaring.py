"""Declaring that an array, a design or a sparse matrix will be used again."""

from typing import Any, overload

from numpy.typing import DTypeLike

from gpu_linalg._arrays.design.building import read_design
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.residency import hold
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.libraries import is_scipy_sparse
from gpu_linalg._operands.reading import DeviceTensor, Matrixlike, SparseMatrix


@overload
def resident(x: Design | SparseMatrix, *, copy: bool = False, dtype: DTypeLike | None = None) -> Design: ...  # type: ignore[overload-overlap]
@overload
def resident(x: Matrixlike | DeviceTensor, *, copy: bool = False, dtype: DTypeLike | None = None) -> Resident: ...
def resident(x: Any, *, copy: bool = False, dtype: DTypeLike | None = None) -> Any:
    """Declare that `x` will be used again and again, so that it is uploaded only once.

    `x` is borrowed: it is read-only until the handle closes, and must not be changed through another view. A CuPy,
    PyTorch or JAX array on a GPU is borrowed where it lies. Any other input gives the handle a snapshot of its own.

    Parameters
    ----------
    x : array_like, sparse matrix or Design
        Dense numbers may have any shape. A sparse matrix is copied, into a design of one block.
    copy : bool, default False
        Take a snapshot, and leave `x` free to change.
    dtype : dtype, optional
        A floating type to convert to, in a snapshot, unless `x` has it already.

    Returns
    -------
    Resident or Design
        Every operation takes it in place of an array. A design gives a `Design`, which is closed in the same way.

    Raises
    ------
    ValueError
        If `x` holds anything but numbers, or an entry too large for `dtype`.
    TypeError
        If `x` is a sparse vector, or `dtype` would lose more than digits.
    DeviceError
        If the mode is "gpu" and no device can hold it.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.resident(np.ones((4, 2))) as X:
    ...     X @ np.array([1.0, 2.0])
    array([3., 3., 3., 3.])
    """
    return hold_any(Resident, x, copy, dtype)


def hold_any(kind: type[Resident], x: Any, copy: bool, dtype: DTypeLike | None) -> Any:
    """A design or a sparse matrix gives a design."""
    if is_scipy_sparse(x):
        if x.ndim != 2:
            raise TypeError(f"a sparse x of shape {x.shape} is no matrix, and cannot be resident; use x.toarray()")
        x, copy = read_design(x, "x"), False  # it is a copy already
    return x._held_as(kind, copy, dtype) if isinstance(x, Design) else hold(kind, x, copy, dtype)
