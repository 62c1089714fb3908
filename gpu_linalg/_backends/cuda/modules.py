"""Loading and launching the package's own kernels."""

import ctypes
from collections.abc import Callable
from typing import Any

from gpu_linalg._backends.cuda.compatibility import mismatch
from gpu_linalg._backends.cuda.compiler import Build, build, code_of, nvrtc_version
from gpu_linalg._backends.cuda.driver import checked, cu, reinstall_command
from gpu_linalg._backends.cuda.posing import Pose
from gpu_linalg._backends.device.compiling import EARLY, is_on_demand, pass_over
from gpu_linalg._backends.device.convert import CONVERT
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, Launch, Macros, OwnKernel, only
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.device.replay import Recorder
from gpu_linalg._backends.errors import DeviceLost, Unsupported
from gpu_linalg._background import Job, Result
from gpu_linalg.policy._facts import Card

# The variant of `convert` that shows whether kernels can be had at all.
_TRIAL: Macros = {"SOURCE": "float", "TARGET": "double", "DIMENSIONS": 1}


class CudaProgram:
    """One source file on one card, compiled as it is needed. The card's context is current in every call."""

    def __init__(self, card: Card, pose: Pose | None, kernel: OwnKernel[...]) -> None:
        self.card, self._pose, self._kernel, self._file = card, pose, kernel, kernel.file
        self._builds: dict[tuple[object, ...], Build | str] = {}  # or the reason why there is none
        self._modules: dict[tuple[object, ...], Any] = {}  # likewise
        self._functions: dict[tuple[object, ...], Any] = {}
        self._blocks: dict[tuple[object, ...], int] = {}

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

    def begin(self, macros: Macros) -> Build | str:
        """Start compiling, unless that is under way or done. Needs no context."""
        key = tuple(macros.items())
        if key not in self._builds:
            self._builds.setdefault(key, _or_reason(lambda: self._build(macros)))
        return self._builds[key]

    def _module(self, macros: Macros) -> Any:
        key, begun = tuple(macros.items()), self.begin(macros)
        if isinstance(begun, str):
            raise KernelUnavailable(begun)
        if isinstance(begun, Job) and begun.running:
            pass_over(self._kernel)
            for function in self._kernel.together:
                self.begin(only(function))
            begun.wait()
        if key not in self._modules:  # two workers may both load it: with a lock, a signal handler could wait for ever
            self._modules.setdefault(key, _or_reason(lambda: _load(code_of(begun))))
        if isinstance(module := self._modules[key], str):
            raise KernelUnavailable(module)
        return module

    def _build(self, macros: Macros) -> Build:
        if refusal := mismatch(COMPILER, nvrtc_version(), self.card.driver, self.card.capability):
            raise refusal
        return build(self._kernel.package, self._file, macros, self.card.capability, as_ptx=self._pose is not None)


class Programs:
    """One card's, which its workers share."""

    def __init__(self, card: Card, pose: Pose | None) -> None:
        self.card, self._pose = card, pose
        self._by_file: dict[tuple[str, str, bool], CudaProgram] = {}

    def of(self, kernel: OwnKernel[...]) -> CudaProgram:
        key = kernel.package, kernel.file, kernel.has_stand_in
        return self._by_file.get(key) or self._by_file.setdefault(key, CudaProgram(self.card, self._pose, kernel))

    def check(self) -> None:
        """Raises `KernelUnavailable` if no kernel can be had. Only loading one shows that for certain."""
        self.of(CONVERT).function("", _TRIAL)

    def begin_early(self) -> None:
        """Start compiling, all at once, whichever of the usual kernels are not in the cache."""
        if not is_on_demand():
            self.of(CONVERT).begin(_TRIAL)
            for kernel, macros_for in EARLY:
                self.of(kernel).begin(macros_for(self.card))


def _or_reason(step: Callable[[], Result]) -> Result | str:
    try:
        return step()
    except KernelUnavailable as problem:
        return str(Unsupported(str(problem), reinstall_command()))
    except Unsupported as refusal:
        return str(refusal)


def _load(code: bytes) -> Any:
    outcome = cu.cuModuleLoadData(code)
    if outcome[0] not in (cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        raise KernelUnavailable(f"the driver refused NVRTC's code: {outcome[0].name}")
    return checked(outcome)


def _launch(settings: tuple[Any, ...], argument: ctypes.c_char_p) -> None:
    """The driver has copied the struct when this returns."""
    checked(cu.cuLaunchKernel(*settings, ctypes.addressof(argument), 0))
