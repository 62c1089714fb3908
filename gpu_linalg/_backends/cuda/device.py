"""The device protocol on the CUDA driver."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from gpu_linalg._backends import dlpack
from gpu_linalg._backends.cuda import INSTALL_HINT, driver
from gpu_linalg._backends.cuda.driver import attribute, checked, cu
from gpu_linalg._backends.cuda.link import link_for
from gpu_linalg._backends.cuda.modules import Programs
from gpu_linalg._backends.cuda.routines import CublasRoutines
from gpu_linalg._backends.cuda.solver import solver_problem
from gpu_linalg._backends.cuda.streams import CudaEvent, CudaStream
from gpu_linalg._backends.device.protocol import SOLVER, Device, Pinned, Stream
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg.policy._facts import Card


class _Activation:
    """Pushing and popping leaves the caller's context, and so PyTorch's and CuPy's device, as it was."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        checked(cu.cuCtxPushCurrent(self._context))

    def __exit__(self, *exception: object) -> None:
        cu.cuCtxPopCurrent()


class CudaDevice:
    """Uses the card's primary context, which other libraries share. It is retained on first use, and never reset."""

    dlpack_type = dlpack.CUDA

    def __init__(self, ordinal: int, cards: int) -> None:
        self.ordinal = ordinal
        self._handle = checked(cu.cuDeviceGet(ordinal))
        self.card = _describe(self._handle)
        self.link = link_for(cards)
        self._activation: _Activation | None = None
        self._retaining = threading.Lock()
        self._programs = Programs(self.card)

    def activate(self) -> _Activation:
        if self._activation is None:
            with self._retaining:
                self._activation = self._activation or _Activation(checked(cu.cuDevicePrimaryCtxRetain(self._handle)))
        return self._activation

    def lacks(self, library: str) -> str:
        return solver_problem() if library == SOLVER else self._compiler_problem()

    def allocate(self, nbytes: int) -> int:
        return int(checked(cu.cuMemAlloc(nbytes)))

    def free(self, address: int) -> None:
        checked(cu.cuMemFree(address))

    def free_memory(self) -> int:
        return int(checked(cu.cuMemGetInfo()))

    def allocate_pinned(self, nbytes: int) -> Pinned:
        address = int(checked(cu.cuMemHostAlloc(nbytes, 0)))
        return np.asarray((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)

    def create_stream(self) -> CudaStream:
        return CudaStream()

    def create_event(self) -> CudaEvent:
        return CudaEvent()

    def create_routines(self, stream: Stream) -> CublasRoutines:
        return CublasRoutines(cast(CudaStream, stream).handle, self._programs)

    def _compiler_problem(self) -> str:
        try:
            with self.activate():
                cause = self._programs.problem()
        except DeviceFault:  # the call will meet the same fault, and deal with it
            return ""
        return cause and f"{cause}; {INSTALL_HINT}"


def list_devices() -> tuple[Sequence[Device], str]:
    """The driver applies CUDA_VISIBLE_DEVICES."""
    try:
        count = checked(cu.cuDeviceGetCount())
        return [CudaDevice(ordinal, count) for ordinal in range(count)], "" if count else "the driver lists no GPU"
    except DeviceFault as fault:
        return (), f"the driver could not list its GPUs ({fault})"


def _describe(device: Any) -> Card:
    memory_hz = 1e3 * attribute(device, "MEMORY_CLOCK_RATE")
    return Card(
        name=checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(errors="replace").strip(),
        memory=int(checked(cu.cuDeviceTotalMem(device))),
        capability=(attribute(device, "COMPUTE_CAPABILITY_MAJOR"), attribute(device, "COMPUTE_CAPABILITY_MINOR")),
        multiprocessors=attribute(device, "MULTIPROCESSOR_COUNT"),
        clock_hz=1e3 * attribute(device, "CLOCK_RATE"),
        memory_bytes_per_second=2 * memory_hz * attribute(device, "GLOBAL_MEMORY_BUS_WIDTH") / 8,
        float32_to_float64_ratio=attribute(device, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        driver=driver.version(),
    )
