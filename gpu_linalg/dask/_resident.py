"""Dask arrays whose chunks stay on their workers' GPUs from call to call."""

from typing import Any, NoReturn, Self

import numpy as np

from gpu_linalg._arrays.identity import ComparedByIdentity
from gpu_linalg.dask._chunks import Chunks, HeldChunks
from gpu_linalg.dask._cluster import ClusterChunks
from gpu_linalg.dask._handle import ChunksHandle, Holding
from gpu_linalg.dask._jobs import Job, only_place
from gpu_linalg.dask._operands import as_chunks
from gpu_linalg.dask._products import matmul
from gpu_linalg.policy import get_policy


class Resident(ChunksHandle, ComparedByIdentity):
    """A matrix whose chunks are kept on their workers' GPUs, if there are any and they pay. Made by `resident`.

    It works with `@` and with the functions of `gpu_linalg.dask`. It cannot be pickled or sent to a task.

    Attributes
    ----------
    shape, dtype, ndim
        As for the Dask array.
    T : Resident
        The transpose.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpu_linalg.dask as gd
    >>> x = da.from_array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0], [1.0, 3.0]], chunks=(2, 2))
    >>> with gd.resident(x) as held:
    ...     held.T @ (held @ [1.0, 2.0])
    array([16., 34.])
    >>> held
    Resident(shape=(4, 2), dtype=float64, closed)
    """

    # Makes `array @ resident` come here, from NumPy and from Dask.
    __array_ufunc__ = None
    _how_to_read = "test the Dask array that it was made from"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._holding.shape[::-1] if self._transposed else self._holding.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._holding.dtype

    @property
    def ndim(self) -> int:
        return 2

    @property
    def T(self) -> "Resident":
        """A view of the same data: closing either closes both."""
        self._chunks()
        return Resident(self._holding, not self._transposed)

    def close(self) -> None:
        """Free the workers' device memory, and let go of the chunks. Results stay valid.

        Examples
        --------
        >>> import dask.array as da
        >>> import gpu_linalg.dask as gd
        >>> held = gd.resident(da.ones((4, 2), chunks=2))
        >>> held.close()
        >>> held
        Resident(shape=(4, 2), dtype=float64, closed)
        """
        self._holding.close()

    def __enter__(self) -> Self:
        self._chunks()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a resident Dask array stays on its workers; pass it to the functions of gpu_linalg.dask")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a resident Dask array cannot be pickled or sent to a task; send the Dask array instead")

    def __repr__(self) -> str:
        chunks = self._holding.chunks
        state = "closed" if chunks is None else f"chunks={chunks.array.numblocks[0]}"
        return f"Resident(shape={self.shape}, dtype={self.dtype}, {state})"


def resident(x: Any) -> Resident:
    """Compute the chunks of a Dask matrix, and keep each on its worker's GPU, if there is one and it pays.

    Parameters
    ----------
    x : dask.array.Array
        An n × p matrix, best chunked by rows alone.

    Returns
    -------
    Resident
        To be passed in place of `x`. Closing it, or leaving its `with` block, frees the memory.

    Raises
    ------
    TypeError
        If `x` is not a Dask array.
    ValueError
        If `x` is not a matrix of numbers, or the sizes of its chunks are unknown.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpu_linalg.dask as gd
    >>> with gd.resident(da.ones((6, 1), chunks=3)) as held:
    ...     gd.gram(held)
    array([[6.]])
    """
    return Resident(held(as_chunks(x, "resident")))


def held(chunks: Chunks) -> Holding:
    placed = (HeldChunks if chunks.client is None else ClusterChunks)(chunks.array, chunks.client)
    holding = Holding(placed)
    try:
        placed.run(Job(only_place, get_policy()))
    except BaseException:
        holding.close()
        raise
    return holding
