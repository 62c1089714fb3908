"""Loading and launching the package's own kernels."""

import ctypes
import threading
from typing import Any

from gpu_linalg._backends.cuda.compatibility import mismatch
from gpu_linalg._backends.cuda.compiler import compiled, nvrtc_version
from gpu_linalg._backends.cuda.driver import checked, cu, reinstall_command
from gpu_linalg._backends.cuda.posing import Pose
from gpu_linalg._backends.device.convert import CONVERT
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, Launch, Macros, OwnKernel
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.device.replay import Recorder
from gpu_linalg._backends.errors import DeviceLost, Unsupported
from gpu_linalg.policy._facts import Card


class CudaProgram:
    """One source file on one card, compiled as it is needed. The card's context is current in every call."""

    def __init__(self, card: Card, pose: Pose | None, package: str, file: str) -> None:
        self.card, self._pose, self._package, self._file = card, pose, package, file
        self._modules: dict[tuple[object, ...], Any] = {}  # or the reason why there is none
        self._functions: dict[tuple[object, ...], Any] = {}
        self._blocks: dict[tuple[object, ...], int] = {}
        self._loading = threading.RLock()  # a signal handler may need the same module

    def function(self, name: str, macros: Macros) -> Any:
        key = (name, *macros.items())
        if key not in self._functions:
            symbol = name or self._file.removesuffix(".cu")
            self._functions[key] = checked(cu.cuModuleGetFunction(self._module(macros), symbol.encode()))
        return self._functions[key]

    def blocks_at_once(self, function: str, macros: Macros, threads: int, shared_bytes: int) -> int:
        key = (function, threads, shared_bytes, *macros.items())
        if key not in self._blocks:
            if self._pose and shared_bytes > self._pose.shared_bytes:
                raise DeviceLost(f"{self.card.name} has no {shared_bytes} bytes of shared memory for {self._file}")
            handle = self.function(function, macros)
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(handle, limit, shared_bytes))
            each = checked(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(handle, threads, shared_bytes))
            self._blocks[key] = each * self.card.multiprocessors
        return self._blocks[key]

    def queue(self, launch: Launch, stream: Any, recorder: Recorder) -> None:
        function = self.function(launch.function, launch.macros)
        settings = (function, *launch.grid, 1, *launch.block, 1, launch.shared_bytes, stream)
        recorder.run(_launch, settings, ctypes.c_char_p(launch.argument))

    def _module(self, macros: Macros) -> Any:
        key = tuple(macros.items())
        with self._loading:
            if key not in self._modules:
                try:
                    self._modules[key] = self._load(macros)
                except KernelUnavailable as problem:
                    self._modules[key] = str(Unsupported(str(problem), reinstall_command()))
                except Unsupported as refusal:
                    self._modules[key] = str(refusal)
        if isinstance(module := self._modules[key], str):
            raise KernelUnavailable(module)
        return module

    def _load(self, macros: Macros) -> Any:
        if refusal := mismatch(COMPILER, nvrtc_version(), self.card.driver, self.card.capability):
            raise refusal
        code = compiled(self._package, self._file, macros, self.card.capability, as_ptx=self._pose is not None)
        outcome = cu.cuModuleLoadData(code)
        if outcome[0] not in (cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY):
            raise KernelUnavailable(f"the driver refused NVRTC's code: {outcome[0].name}")
        return checked(outcome)


class Programs:
    """One card's, which its workers share."""

    def __init__(self, card: Card, pose: Pose | None) -> None:
        self.card, self._pose = card, pose
        self._by_file: dict[tuple[str, str], CudaProgram] = {}

    def of(self, kernel: OwnKernel[...]) -> CudaProgram:
        key = kernel.package, kernel.file
        return self._by_file.get(key) or self._by_file.setdefault(key, CudaProgram(self.card, self._pose, *key))

    def check(self) -> None:
        """Raises `KernelUnavailable` if no kernel can be had. Only loading one shows that for certain."""
        self.of(CONVERT).function("", {"SOURCE": "float", "TARGET": "double", "DIMENSIONS": 1})


def _launch(settings: tuple[Any, ...], argument: ctypes.c_char_p) -> None:
    """The driver has copied the struct when this returns."""
    checked(cu.cuLaunchKernel(*settings, ctypes.addressof(argument), 0))
