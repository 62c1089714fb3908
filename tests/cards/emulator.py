"""Runs cross.cu on the CPU, through the library's own choice of launches. See emulator.h."""

import ctypes
import functools
import re
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._ops.cross.fused import CROSS

ENTRY = """
extern "C" const char* run_{0}(const int* sizes, const void* argument, const long long* ranges) {{
  return launch({0}, sizes, argument, ranges);
}}
"""


def _as_call(statement):
    """One `asm` statement as a call of the emulator."""
    instruction = statement[1]
    operands = re.findall(r'"\+?\w"\((.*?)\)', statement[2])
    if instruction.startswith("mma"):
        numbers = [re.findall(r"%(\d+)", group) for group in re.findall(r"\{(.*?)\}", instruction)]
        sums, a, b, addends = ([operands[int(number)] for number in group] for group in numbers)
        m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", instruction).groups())
        assert (sums, 32 * len(sums), 32 * len(a), 32 * len(b)) == (addends, m * n, m * k, k * n)
        return f"mma({{&{', &'.join(sums)}}}, {{{', '.join(a)}}}, {{{', '.join(b)}}});"
    if size := re.search(r"\[%1\], (\d+)", instruction):
        return f"start_copy({size[1]}, {', '.join(operands)});"
    return f"{re.match(r'cp.async.([a-z_]+)', instruction)[1]}({', '.join(operands)});"


@functools.cache
def _library(folder, capability, macros):
    source = resources.files(CROSS.package).joinpath(CROSS.file).read_text(encoding="utf-8")
    source = re.sub(r'asm volatile\("(.*?)"(.*?)\);', _as_call, source, flags=re.DOTALL)
    source = source.replace("extern __shared__", "extern") + ENTRY.format("multiply") + ENTRY.format("add_up")
    path = folder / f"{len(list(folder.iterdir()))}.so"
    options = [f"-D{name}={value if isinstance(value, str) else int(value)}" for name, value in macros]
    options += [f"-D__CUDA_ARCH__={capability[0]}{capability[1]}0", "-include", Path(__file__).with_suffix(".h")]
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", *options, "-o", path, "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(path))


def on_device(array):
    if array is None:
        return None
    return DeviceArray(array.ctypes.data, array.shape, tuple(step // 8 for step in array.strides), array.dtype)


class Program:
    """As much of a card as choosing the launches needs."""

    def __init__(self, card):
        self.card = card

    def blocks_at_once(self, function, macros, threads, shared_bytes):
        return 3

    def launches(self, x, y, weights, out, scratch, add=False):
        return list(CROSS.launches(self, *map(on_device, (x, y, weights, out, scratch)), add))


def emulate(folder, card, x, y, weights, out, add=False):
    """Without `y`, only the lower triangle of `out` is written."""
    scratch = np.full(1 << 17, np.nan)
    bounds = [end for array in (x, y, weights) if array is not None for end in byte_bounds(array)]
    ranges = np.array([*bounds, 0], np.int64)
    for launch in Program(card).launches(x, y, weights, out, scratch, add):
        run = getattr(_library(folder, card.capability, tuple(launch.macros.items())), f"run_{launch.function}")
        run.restype = ctypes.c_char_p
        sizes = np.array([*launch.grid, *launch.block, launch.shared_bytes], np.intc)
        mistake = run(sizes.ctypes, launch.argument, ranges.ctypes)
        assert mistake is None, mistake
