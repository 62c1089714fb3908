"""Resident arrays that take NumPy's operators and functions, and whose results stay with their rows."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._arrays import indexing
from gpu_linalg._arrays.declaring import hold_any
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.functions import apply_function
from gpu_linalg._arrays.methods import add_members_of_ndarray
from gpu_linalg._arrays.on_host import read_only_values
from gpu_linalg._arrays.operators import Operators
from gpu_linalg._arrays.printing import printed_values
from gpu_linalg._operands.reading import DeviceTensor, Matrixlike, SparseMatrix


class Array(Operators):
    """A `Resident` that takes NumPy's operators, functions, methods and indexes, and runs them where its rows are.

    It is made by `asarray`. A result whose first axis is the rows of an `Array` is an `Array`, and lies where those
    rows lie. Every other result is NumPy's. What has no version for the devices runs on the host, and leaves an
    `asarray` record.

    Parameters
    ----------
    store, transposed, view
        For the library's own use.

    Attributes
    ----------
    shape, dtype, ndim, nbytes
        As for an ndarray, whose other attributes and methods it has too.

    Raises
    ------
    ValueError
        If it is written to while it borrows its values, or used after `close`.
    DeviceError
        If its values were lost with a device.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> X = gl.asarray([[1.0, 0.0], [1.0, 2.0], [1.0, 4.0]])
    >>> residuals = X @ np.array([1.0, 0.5]) - 2
    >>> isinstance(residuals, gl.Array), float(np.sum(residuals**2))
    (True, 2.0)
    >>> residuals[residuals < 0] = 0
    >>> print(residuals)
    [0. 0. 1.]
    """

    __slots__ = ()

    def __array_function__(self, function: Any, types: Collection[type], args: Any, kwargs: dict[str, Any]) -> Any:
        return apply_function(function, types, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        return indexing.read(self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        indexing.write(self, index, values)

    def __iter__(self) -> Iterator[Any]:
        return iter(read_only_values(self))

    def __reversed__(self) -> Iterator[Any]:
        return iter(read_only_values(self)[::-1])

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Self:
        return self.copy() if self._rows_first else self._holding(self._current_values())

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __bool__(self) -> bool:
        return bool(self._as_number())

    def __float__(self) -> float:
        return float(self._as_number())

    def __int__(self) -> int:
        return int(self._as_number())

    def __complex__(self) -> complex:
        return complex(self._as_number())

    def __index__(self) -> int:
        return int((self._host_view() if self.ndim else self._current_values()).__index__())

    def __format__(self, spec: str) -> str:
        return format(self._as_number(), spec) if spec else str(self)

    def __str__(self) -> str:
        return repr(self) if self._store.closed else str(printed_values(self))

    def __repr__(self) -> str:
        if self._store.closed:
            return f"Array(shape={self.shape}, dtype={self.dtype}, closed)"
        return repr(printed_values(self))

    def _as_number(self) -> Any:
        """NumPy refuses any other size than 1 without looking at the values."""
        return self._few_values() if self._host_view().size == 1 else self._host_view()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


add_members_of_ndarray(Array)


@overload
def asarray(x: Design | SparseMatrix, *, copy: bool = False, dtype: DTypeLike | None = None) -> Design: ...  # type: ignore[overload-overlap]
@overload
def asarray(x: Matrixlike | DeviceTensor, *, copy: bool = False, dtype: DTypeLike | None = None) -> Array: ...
def asarray(x: Any, *, copy: bool = False, dtype: DTypeLike | None = None) -> Any:
    """Make an `Array`, so that NumPy code on `x`, and on what is computed from its rows, runs where those rows are.

    `x` is borrowed as by `resident`: it is read-only until the `Array` and its views have gone or one of them is
    closed, and so is the `Array`. Input that is no NumPy or GPU array gives a snapshot, which can be written to.

    Parameters
    ----------
    x : array_like, sparse matrix or Design
        Dense numbers of any shape. An `Array` is returned as it is, unless `copy` or `dtype` asks for another.
    copy : bool, default False
        Take a snapshot, and leave `x` free to change.
    dtype : dtype, optional
        A floating type to convert to, in a snapshot, unless `x` has it already.

    Returns
    -------
    Array or Design
        A design or a sparse matrix gives a resident `Design`, whose products are `Array`s if they have its rows.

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
    >>> X, y = gl.asarray(np.ones((4, 1))), gl.asarray([1.0, 2.0, 2.0, 3.0])
    >>> beta = np.zeros(1)
    >>> for _ in range(8):
    ...     mu = np.exp(X @ beta)
    ...     beta += np.linalg.solve(gl.gram(X, mu), X.T @ (y - mu))
    >>> np.exp(beta)
    array([2.])
    """
    if isinstance(x, Array) and not copy and (dtype is None or x.dtype == np.dtype(dtype)):
        return x
    return hold_any(Array, x, copy, dtype)
