"""The device protocol on the CUDA driver."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from gpu_linalg._backends import dlpack
from gpu_linalg._backends.cuda import driver
from gpu_linalg._backends.cuda.driver import attribute, capability_of, checked, cu
from gpu_linalg._backends.cuda.link import link_for
from gpu_linalg._backends.cuda.link_rate import link_rate_of
from gpu_linalg._backends.cuda.modules import Programs
from gpu_linalg._backends.cuda.posing import current_pose
from gpu_linalg._backends.cuda.solver import Solvers
from gpu_linalg._backends.cuda.streams import CudaEvent, CudaStream, driver_calls
from gpu_linalg._backends.device.compiling import is_on_demand
from gpu_linalg._backends.device.own_kernel import KernelUnavailable
from gpu_linalg._backends.device.protocol import SOLVER, DriverCalls, Pinned, Routines, Stream
from gpu_linalg._backends.errors import DeviceFault, Unsupported
from gpu_linalg._background import Job
from gpu_linalg._loading import load
from gpu_linalg.policy import get_policy
from gpu_linalg.policy._facts import Card


class _Activation:
    """Pushing and popping leaves the caller's context, and so PyTorch's and CuPy's device, as it was."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        try:
            checked(cu.cuCtxPushCurrent(self._context))
        except DeviceFault:
            raise
        except BaseException:  # a signal handler's, which ran as the push returned
            cu.cuCtxPopCurrent()
            raise

    def __exit__(self, *exception: object) -> None:
        cu.cuCtxPopCurrent()


class CudaDevice:
    """Uses the card's primary context, which other libraries share. It is retained on first use, and never reset."""

    dlpack_type = dlpack.CUDA

    def __init__(self, ordinal: int, *, expected: bool = False) -> None:
        """If work is `expected`, the context is created and the usual kernels are compiled in the background."""
        self.ordinal = ordinal
        self._handle = checked(cu.cuDeviceGet(ordinal))
        self.real_capability = capability_of(self._handle)
        self.unsupported: Unsupported | None = None
        self._activation: _Activation | None = None
        self._retaining = threading.RLock()  # only jobs take it, as no signal handler interrupts them
        self._opening = Job(self._retain) if expected else None  # if it fails, the first call meets the same fault
        card, pose = _describe(self._handle), current_pose()
        self.card = pose.of(card) if pose else card
        self.link = link_for(1)
        self._programs = Programs(self.card, pose)
        self._solvers = Solvers(card)
        self._lacking: dict[str, str] = {}
        if expected:
            self._programs.begin_early()

    def judge(self, unsupported: Unsupported | None) -> None:
        """Once cuBLAS has loaded, or has failed to."""
        self.unsupported = unsupported
        if (opening := self._opening) is None:
            return
        if unsupported:
            Job(lambda: self._give_back(opening))
        elif not is_on_demand():
            Job(functools.partial(load("gpu_linalg._backends.cuda.warming").warm_up_cublas, self))

    def _give_back(self, opening: Job[_Activation]) -> None:
        opening.result()
        with self._retaining:
            self._activation = None
            cu.cuDevicePrimaryCtxRelease(self._handle)

    def activate(self) -> _Activation:
        return self._activation or Job(self._retain).result()

    def _retain(self) -> _Activation:
        with self._retaining:
            self._activation = self._activation or _Activation(checked(cu.cuDevicePrimaryCtxRetain(self._handle)))
            return self._activation

    def lacks(self, library: str) -> str:
        if library not in self._lacking:
            try:
                with self.activate():
                    (self._solvers if library == SOLVER else self._programs).check()
                self._lacking[library] = ""
            except (Unsupported, KernelUnavailable) as refusal:
                self._lacking[library] = str(refusal)
            except DeviceFault:  # the call will meet the same fault, and deal with it
                return ""
        return self._lacking[library]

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

    def create_routines(self, stream: Stream) -> Routines:
        from gpu_linalg._backends.cuda.routines import CublasRoutines  # it is loaded after this module

        return CublasRoutines(cast(CudaStream, stream).handle, self._programs, self._solvers)

    def driver_calls(self) -> DriverCalls:
        return driver_calls()


def list_devices() -> Sequence[CudaDevice]:
    """The driver applies CUDA_VISIBLE_DEVICES. A context takes memory, so only the policy's first card gets one now."""
    count, named = checked(cu.cuDeviceGetCount()), get_policy().devices
    first = (0,) if named == "all" else named[:1]
    return [CudaDevice(ordinal, expected=ordinal in first) for ordinal in range(count)]


def _describe(device: Any) -> Card:
    memory_hz = 1e3 * attribute(device, "MEMORY_CLOCK_RATE")
    return Card(
        name=checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(errors="replace").strip(),
        memory=int(checked(cu.cuDeviceTotalMem(device))),
        capability=capability_of(device),
        multiprocessors=attribute(device, "MULTIPROCESSOR_COUNT"),
        clock_hz=1e3 * attribute(device, "CLOCK_RATE"),
        memory_bytes_per_second=2 * memory_hz * attribute(device, "GLOBAL_MEMORY_BUS_WIDTH") / 8,
        float32_to_float64_ratio=attribute(device, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        driver=driver.version(),
        link_bytes_per_second=link_rate_of(device),
    )
