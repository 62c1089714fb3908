"""Has simulated devices run the sources of `map`, `reduce` and designs, compiled for the CPU, not their NumPy forms."""

import ctypes
import dataclasses
import functools
import subprocess
import threading
from importlib import resources
from pathlib import Path

import numpy as np
import scipy.special

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._ops.design.device import axes
from gpu_linalg._ops.map import kernel as mapping
from gpu_linalg._ops.map import take
from gpu_linalg._ops.reduce import kernel as reducing
from tests.cards.emulator import ENTRY, Program
from tests.cards.samples import HOPPER_CARD

_FUNCTIONS = {
    "map.cu": ("light", "integer", "heavy", "take"),
    "reduce.cu": ("real", "integer"),
    "design.cu": axes.FUNCTIONS,
    "integers.cu": ("sum_whole", "sum_parts", "join_parts"),
}
_OF_A_DOUBLE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
_FROM_SCIPY = {"erfcx": _OF_A_DOUBLE(scipy.special.erfcx), "normcdfinv": _OF_A_DOUBLE(scipy.special.ndtri)}
_PROGRAM = Program(HOPPER_CARD)
# The order of a launch's blocks.
BACKWARDS = False


@functools.cache
def _library(folder, package, file, macros=()):
    source = f'#include "{file}"\n' + "".join(map(ENTRY.format, _FUNCTIONS[file]))
    path, here = folder / f"{file}{''.join(value for _, value in macros)}.so", Path(__file__).parent
    options = [f"-I{resources.files(owner)}" for owner in (package, "gpu_linalg._ops", "gpu_linalg._backends.device")]
    options += ["-include", here / "emulator.h", "-include", here / "entries.h", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
    options += [f"-D{name}={value}" for name, value in macros]
    options += [f"-DWITH_{function.upper()}" for function in _FUNCTIONS[file]]
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", *options, "-o", path, "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(str(path))
    for name, function in _FROM_SCIPY.items():
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(function, ctypes.c_void_p).value
    return library


def _on_device(argument):
    if isinstance(argument, np.ndarray):
        strides = tuple(step // argument.itemsize for step in argument.strides)
        return DeviceArray(argument.ctypes.data, argument.shape, strides, argument.dtype)
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(_on_device, argument))
    return argument


def _run(library, kernel, lock, *arguments):
    for launch in kernel.launches(_PROGRAM, *map(_on_device, arguments)):
        run = getattr(library, f"run_{launch.function}")
        run.restype = ctypes.c_char_p
        sizes = np.array([*launch.grid, *launch.block, 0], np.intc)
        with lock:  # the emulator has one block's threads
            library.set_grid(*launch.grid)
            ctypes.c_bool.in_dll(library, "backwards").value = BACKWARDS
            mistake = run(sizes.ctypes, launch.argument, None)
        assert mistake is None, mistake


def emulate(folder, monkeypatch):
    lock = threading.Lock()
    for module, name in ((mapping, "APPLY"), (take, "PICK"), (reducing, "FOLD")):
        kernel = getattr(module, name)
        source = functools.partial(_run, _library(folder, kernel.package, kernel.file), kernel, lock)
        monkeypatch.setattr(module, name, dataclasses.replace(kernel, in_numpy=source))


def run_source(folder, kernel, *arguments):
    """On NumPy arrays, compiled with its launches' macros. Returns the launches."""
    launches = kernel.launches(_PROGRAM, *map(_on_device, arguments))
    library = _library(folder, kernel.package, kernel.file, tuple(launches[0].macros.items()))
    _run(library, kernel, threading.Lock(), *arguments)
    return launches


def emulate_designs(folder, monkeypatch):
    """Their plans keep the kernels, so these are exchanged as they are launched."""
    lock, launch = threading.Lock(), SimulatedRoutines.launch

    def emulated(routines, kernel, *arguments):
        if kernel.file == "design.cu":
            source = functools.partial(_run, _library(folder, kernel.package, kernel.file), kernel, lock)
            kernel = dataclasses.replace(kernel, in_numpy=source)
        launch(routines, kernel, *arguments)

    monkeypatch.setattr(SimulatedRoutines, "launch", emulated)
