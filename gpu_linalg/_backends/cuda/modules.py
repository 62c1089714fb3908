"""Loading and launching compiled kernels."""

import ctypes
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpu_linalg._backends.cuda.compiler import CompilerUnavailable, machine_code
from gpu_linalg._backends.cuda.driver import checked, cu
from gpu_linalg._backends.device.replay import Recorder
from gpu_linalg._backends.errors import DeviceLost


class Modules:
    """One card's kernels, each compiled when first needed. Its context is current in every call."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self._capability = capability
        self._functions: dict[tuple[object, ...], Any] = {}
        self._loading = threading.Lock()

    def function(self, package: str, name: str, **macros: int | str) -> Any:
        """The one kernel of the file of that name, or a string that says why it cannot be had."""
        key = (package, name, *macros.values())
        if key not in self._functions:
            with self._loading:
                try:
                    if key not in self._functions:
                        module = self.load(package, f"{name}.cu", macros)
                        self._functions[key] = checked(cu.cuModuleGetFunction(module, name.encode()))
                except CompilerUnavailable as problem:
                    self._functions[key] = str(problem)
        return self._functions[key]

    def required(self, package: str, name: str, **macros: int | str) -> Any:
        """The same for a kernel that nothing stands in for. The call has been told that kernels compile here."""
        function = self.function(package, name, **macros)
        if isinstance(function, str):
            raise DeviceLost(function)
        return function

    def load(self, package: str, file: str, macros: Mapping[str, int | str]) -> Any:
        outcome = cu.cuModuleLoadData(machine_code(package, file, macros, self._capability))
        if outcome[0] not in (cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY):
            raise CompilerUnavailable(f"the driver refused NVRTC's code: {outcome[0].name}")
        return checked(outcome)


class Launcher(NamedTuple):
    """Of kernels on one stream."""

    stream: Any
    recorder: Recorder

    def __call__(
        self, kernel: Any, grid: tuple[int, int], block: tuple[int, int], shared_bytes: int, argument: bytes
    ) -> None:
        """Each kernel takes one struct, which the driver has copied when this returns."""
        self.recorder.run(_launch, (kernel, *grid, 1, *block, 1, shared_bytes, self.stream), ctypes.c_char_p(argument))


def _launch(settings: tuple[Any, ...], argument: ctypes.c_char_p) -> None:
    checked(cu.cuLaunchKernel(*settings, ctypes.addressof(argument), 0))
