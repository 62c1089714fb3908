"""Arrays that stay on the GPUs from call to call."""

import math
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._arrays import dlpack as exchange
from gpu_linalg._arrays.identity import ComparedByIdentity
from gpu_linalg._arrays.transfer_events import report_transfer
from gpu_linalg._backends import dlpack
from gpu_linalg._backends.device.array import DType
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike, as_operand
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._run.recording import conversion_of
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.policy import get_policy


class Resident(Handle, ComparedByIdentity):
    """An array whose rows are kept on the GPUs, if there are any and they pay.

    It is made by `resident`, `zeros` or `empty`, and every operation takes it in place of an array. ``X @ a`` and
    ``a @ X`` are `matmul`. A ``with`` block closes it.

    Parameters
    ----------
    store, transposed, view
        For the library's own use.

    Attributes
    ----------
    shape, dtype, ndim, nbytes
        As for the array.

    Raises
    ------
    TypeError
        In arithmetic, a comparison with numbers, or a truth test. Use `numpy`.
    ValueError
        If it is used after `close`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.resident(np.ones((4, 2))) as X:
    ...     X.T.shape, X.T @ np.arange(4.0)
    ((2, 4), array([6., 6.]))
    """

    __slots__ = ()
    # Makes `array @ resident` come here, instead of NumPy quietly doing it on the CPU.
    __array_ufunc__ = None
    _how_to_read = "test the values that its numpy() returns"

    @property
    def shape(self) -> tuple[int, ...]:
        shape = (self._view or self._store.array).shape
        return shape[::-1] if self._transposed else shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._store.array.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def T(self) -> "Resident":
        """A view of the same data: closing either closes both."""
        self._host_view()
        return Resident(self._store, not self._transposed, self._view)

    @property
    def devices(self) -> tuple[int, ...]:
        """The ordinal of each worker that holds rows; empty while the array is on the host alone."""
        workers = dict.fromkeys(shard.worker for shard in self._store.shards)
        return tuple(worker.ordinal for worker in workers if worker.gpu.usable)

    def numpy(self) -> Array:
        """Bring the values to the host.

        Returns
        -------
        ndarray
            A read-only view of a borrowed array, otherwise a copy.

        Raises
        ------
        ValueError
            If it is closed.
        DeviceError
            If its values were lost with a device, or the last call that had it as `out` failed.

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.resident([1.0, 2.0]).numpy()
        array([1., 2.])
        """
        return self._readable(self._current_values())

    def close(self) -> None:
        """Free the device memory and end the loan of the host array. Closing twice does no harm.

        Examples
        --------
        >>> import numpy as np
        >>> import gpu_linalg as gl
        >>> x = np.ones(3)
        >>> gl.resident(x).close()
        >>> x.flags.writeable
        True
        """
        self._store.close()

    def __enter__(self) -> Self:
        self._host_view()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __matmul__(self, other: Matrixlike) -> Array:
        return matmul(self, other)

    def __rmatmul__(self, other: Matrixlike) -> Array:
        return matmul(other, self)

    def matvec(self, v: Matrixlike) -> Array:
        """Compute Xv. With `rmatvec` and `rmatmat`, it is what `scipy.sparse.linalg.aslinearoperator` looks for.

        Parameters
        ----------
        v : array_like
            It has an entry for each column of X.

        Returns
        -------
        ndarray

        Raises
        ------
        ValueError
            If the shapes do not fit, or X is closed.

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.resident([[1.0, 2.0]]).matvec([1.0, 1.0])
        array([3.])
        """
        return matmul(self, v)

    def rmatvec(self, v: Matrixlike) -> Array:
        """Compute Xᴴv, which is Xᵀv for a real X.

        Parameters
        ----------
        v : array_like
            It has an entry or a row for each row of X.

        Returns
        -------
        ndarray

        Raises
        ------
        ValueError
            If the shapes do not fit, or X is closed.

        Examples
        --------
        >>> import gpu_linalg as gl
        >>> gl.resident([[1.0, 2.0]]).rmatvec([2.0])
        array([2., 4.])
        """
        if self.dtype.kind == "c":
            values = v.numpy() if isinstance(v, Resident) else as_operand(v, "v").values
            return np.asarray(matmul(self.T, values.conj()).conj())
        return matmul(self.T, v)

    rmatmat = rmatvec

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a resident array without dimensions has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False and self._store.owned:
            raise ValueError("a resident array that owns its memory can only be read through a copy")
        return np.array(self._handed_to_host(), dtype=dtype, copy=None if self._store.owned else copy)

    def __dlpack_device__(self) -> dlpack.Place:
        self._host_view()
        return exchange.place_of(self._store)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Its device memory if one device holds it all; otherwise, or on request, its values on the host."""
        place, began, tally = self.__dlpack_device__(), perf_counter(), Tally()
        wanted = place if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if wanted[0] == dlpack.CPU:
            if dl_device is None and self.devices:
                raise BufferError(f"{self._why_not_exported()}, or use its numpy()")
            if copy is False and (self._store.owned or (place[0] != dlpack.CPU and not self._store.narrowed)):
                raise BufferError("this resident array reaches the host only through a copy")
            # A borrowed array is read-only, which many consumers refuse, so they get a copy.
            values = self._handed_to_host()
            return values.__dlpack__(max_version=max_version, copy=copy is not False and not self._store.owned)
        if wanted != place or copy:
            raise BufferError(f"a resident array is exported without a copy, and this one is on DLPack device {place}")
        capsule = exchange.export(self._operand(), max_version, tally)
        report_transfer("upload", self, tally.bytes_in, began)
        return capsule

    def __getstate__(self) -> dict[str, Array]:
        return {"values": self._current_values()}

    def __setstate__(self, state: dict[str, Array]) -> None:
        """Unpickling starts no CUDA: the copy goes to a device with the first call that takes it there."""
        values = state["values"].copy(order="K")
        super().__init__(Store(values, owned=True, dtype=self._type_on_devices(values.dtype)))

    def __repr__(self) -> str:
        place = "closed" if self._store.closed else f"devices={self.devices}"
        return f"Resident(shape={self.shape}, dtype={self.dtype}, {place})"

    @staticmethod
    def _type_on_devices(dtype: DType) -> DType | None:
        """None for the usual one."""
        return None

    def _why_not_exported(self) -> str:
        if self.dtype != (held := self._store.dtype):
            return f"devices hold this {self.dtype} array as {held}; make it from a {held} array"
        advice = "make it under policy_context(devices='0')"
        if len(self.devices) == 1:
            advice = "make it again when the memory limit leaves room for all its rows"
        return f"no one device holds this resident array in one piece (its devices are {self.devices}); {advice}"

    def _readable(self, array: Array) -> Array:
        view = array.copy(order="K") if self._store.owned else array.view()
        view.flags.writeable = self._store.owned
        return view

    def _handed_to_host(self) -> Array:
        return self._readable(self._fetched_on_record())

    def _fetched_on_record(self) -> Array:
        """Leaves a record, since this is how another library takes the work back to the CPU unasked."""
        operand, policy, began, tally = self._operand(), get_policy(), perf_counter(), Tally()
        failure = None
        try:
            self._store.fetch(tally)
            return operand.array
        except BaseException as error:
            failure = error
            raise
        finally:
            record, failure = conversion_of(operand, policy, tally, failure), None
            Emitter(record, policy.log).emit(perf_counter() - began)

    def _current_values(self) -> Array:
        array, began, tally = self._operand().array, perf_counter(), Tally()
        self._store.fetch(tally)
        report_transfer("download", self, tally.bytes_out, began)
        return array
