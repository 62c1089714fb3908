"""Copying between device arrays of one shape, and of any real types and strides."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program
from gpu_linalg._backends.device.walks import type_name, walks_over


def _launches(program: Program, source: DeviceArray, target: DeviceArray) -> Iterator[Launch]:
    types = {"SOURCE": type_name(source.dtype), "TARGET": type_name(target.dtype)}
    for walk in walks_over((target, source)):
        yield Launch((walk.blocks, 1), b"".join((walk.extents, *walk.arrays)), {**types, "DIMENSIONS": walk.dimensions})


def _in_numpy(source: NDArray[Any], target: NDArray[Any]) -> None:
    np.copyto(target, source, casting="unsafe")


CONVERT = OwnKernel(__package__, "convert.cu", _launches, _in_numpy)
