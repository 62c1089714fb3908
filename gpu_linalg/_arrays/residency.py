"""Making resident arrays, and waiting for their results."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._arrays import dlpack as exchange
from gpu_linalg._arrays.borrowing import Loan
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._arrays.transfer_events import Upload, report_transfer
from gpu_linalg._backends import dlpack
from gpu_linalg._backends.errors import DeviceError, DeviceFault
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.placement import has_matrix_on, place
from gpu_linalg._memory.store import Store, live_stores
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._ops.cross import GRAM
from gpu_linalg._ops.matmul import MATMUL
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.plan import plan_for
from gpu_linalg._plan.reuse import announced_repeats, each_call_counting
from gpu_linalg._plan.router import count_forgone_saving, route
from gpu_linalg._signals import in_own_context, reraise_if_from_handler
from gpu_linalg.policy import Policy, get_policy

Held = TypeVar("Held", bound=Resident)


def hold(kind: type[Held], x: Any, copy: bool = False, dtype: DTypeLike | None = None) -> Held:
    if not isinstance(x, Resident) and (place := dlpack.place_of(x)):
        handle = _from_device(kind, x, place, copy)
        if dtype is None or handle.dtype == dtype:
            return handle
        with handle:
            return hold(kind, handle, dtype=dtype)
    operand = as_operand(x, "x")
    array = x._current_values() if isinstance(x, Resident) else operand.values
    if dtype is not None and array.dtype != np.dtype(dtype):
        return _placed_as(kind, _converted(array, np.dtype(dtype)))
    if isinstance(x, np.ndarray) and x.dtype == array.dtype and not copy:
        view = array.view()
        view.flags.writeable = False
        loan = Loan()
        try:
            loan.begin(x)
            return _placed_as(kind, view, loan.end)
        except BaseException:
            loan.end()
            raise
    converted = isinstance(x, list | tuple | np.ndarray) and array.base is None and array is not x
    return _placed_as(kind, array if converted else array.copy(order="K"))


def zeros(shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = np.float64) -> Resident:
    """Make a resident array of zeros, to pass as `out`.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : dtype, default float64

    Returns
    -------
    Resident

    Raises
    ------
    ValueError
        If a size is negative, or `dtype` is not numeric.
    DeviceError
        If the mode is "gpu" and no device can hold it.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> with gl.zeros(3) as eta:
    ...     eta.numpy()
    array([0., 0., 0.])
    """
    return placed(Store(as_operand(np.zeros(shape, dtype), "the array").values, owned=True, contents="zeros"))


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = np.float64) -> Resident:
    """Make a resident array of unspecified values, to pass as `out`.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : dtype, default float64

    Returns
    -------
    Resident

    Raises
    ------
    ValueError
        If a size is negative, or `dtype` is not numeric.
    DeviceError
        If the mode is "gpu" and no device can hold it.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> with gl.empty((1, 1)) as square:
    ...     gl.gram([[1.0], [2.0]], out=square).numpy()
    array([[5.]])
    """
    return zeros(shape, dtype)


def synchronize() -> None:
    """Wait for calls that left their result on a device.

    Reading a result waits too, so this is needed only for timing, and to learn of a failure early.

    Raises
    ------
    DeviceError
        If a device failed after such a call had returned.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> with gl.empty((1, 1)) as square:
    ...     _ = gl.gram([[1.0], [2.0]], out=square)
    ...     gl.synchronize()
    """
    tally, lost = Tally(), []
    for gpu in current_fleet().gpus:
        for worker in gpu.workers:
            try:
                if gpu.usable:
                    worker.synchronize()
            except DeviceFault as fault:
                tally.note_fault(gpu, fault)
                gpu.loss_raised = True
        # Another call may have met the failure first, and got round it.
        if gpu.failure is not None and not gpu.loss_raised and any(store.results_on(gpu) for store in live_stores()):
            gpu.loss_raised = True
            lost.append(f"GPU {gpu.device.ordinal}: {gpu.failure}")
    if causes := [*tally.faults, *lost]:
        raise DeviceError(f"a device failed after its call had returned: {'; '.join(causes)}")


@in_own_context
def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """Digits may be given up on request, but no fraction, imaginary part or magnitude."""
    if dtype.kind not in "fc" or not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"x of type {array.dtype} cannot be made resident as {dtype}; use a floating type of its kind")
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype)
    except FloatingPointError:
        raise ValueError(f"x has entries too large for {dtype}, which ends at {np.finfo(dtype).max:.3g}") from None


def _from_device(kind: type[Held], x: Any, place: dlpack.Place, copy: bool) -> Held:
    adopted, began = exchange.adopt(x, place, get_policy()), perf_counter()
    if isinstance(adopted, Store):
        if not copy:
            return kind(adopted)
        with Resident(adopted) as borrowed:
            return hold(kind, borrowed, copy=True)
    try:
        array = np.from_dlpack(x, device="cpu")
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        reraise_if_from_handler(error)
        raise TypeError(f"x cannot be used in place ({adopted}), nor copied to the host ({error})") from error
    store = Store(
        as_operand(np.require(array, requirements="W"), "x").values,
        owned=True,
        dtype=kind._type_on_devices(array.dtype),
    )
    report_transfer("download", Resident(store), array.nbytes, began, f"; it cannot be used in place, as {adopted}")
    return _sent_up(kind(store))


def _placed_as(kind: type[Held], array: Array, end_loan: Callable[[], None] | None = None) -> Held:
    on_devices = kind._type_on_devices(array.dtype)
    return _sent_up(kind(Store(array, owned=end_loan is None, dtype=on_devices, on_close=end_loan)))


def placed(store: Store, first_call: Call | None = None) -> Resident:
    return _sent_up(Resident(store), first_call)


def _sent_up(handle: Held, first_call: Call | None = None) -> Held:
    """Upload now if `first_call`, or else a product with itself, would go to the GPU; if not, a call that does will."""
    store, policy, upload, tally = handle._store, get_policy(), Upload(), Tally()
    if not store.placeable or policy.mode == "cpu":
        return handle
    try:
        if workers := workers_for(handle, first_call, policy):
            place(store, workers, policy, tally)
            store.upload(workers, tally)
    except BaseException:
        store.close()
        raise
    upload.report(handle, tally.bytes_in)
    return handle


@in_own_context
def workers_for(handle: Resident, first_call: Call | None, policy: Policy) -> Sequence[Worker]:
    """An `Array` joins its matrix at once, or what is computed from it alone would stay behind."""
    workers = current_fleet().select(policy).workers
    if handle._keeps_rows and workers and has_matrix_on(workers, handle._store, policy):
        return workers
    with each_call_counting(announced_repeats() or 1):  # XᵀX may be far more work than the program has in mind
        call = first_call or _product_with(handle._operand())
        routing = plan_for(call, policy).routing if first_call else route(call, policy)
    if call.later_passes:
        count_forgone_saving(call, routing)
    if not routing.workers and policy.mode != "gpu":
        return ()
    if workers := routing.fleet.select(policy).workers:
        return workers
    raise DeviceError(f"mode is 'gpu' but no device can hold a resident array: {routing.machine.note}")


def _product_with(whole: Dense) -> Call:
    return GRAM.bind(whole) if whole.ndim == 2 else MATMUL.bind(whole, np.broadcast_to(0.0, whole.shape[-1:]))
