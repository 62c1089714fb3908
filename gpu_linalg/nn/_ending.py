"""The epilogue on a device. Arrays may have any strides, and float16 is finished in float32."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, sum_type
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program, remembered
from gpu_linalg._backends.device.walks import NO_ARRAY, type_name, walks_over
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg.nn._activations import ACTIVATIONS
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._views import broadcast, sliced

# In the order of `struct Epilogue`, each with the value that changes nothing. Adding +0 would lose the sign of -0.
_NEUTRAL = {"scale": 1.0, "residual": -0.0, "residual_scale": 1.0, "bias": -0.0}
_ACTIVATION_CODES = {name: code for code, name in enumerate([None, *ACTIVATIONS])}


class Ending(NamedTuple):
    """An epilogue with its arrays, each of the shape of the result."""

    epilogue: Epilogue = Epilogue()
    arrays: tuple[DeviceArray, ...] = ()

    @classmethod
    def of(cls, epilogue: Epilogue, operands: Sequence[DeviceArray], shape: Shape) -> "Ending":
        arrays = []
        for name, array in zip(epilogue.terms, operands[len(operands) - len(epilogue.terms) :], strict=True):
            for _ in shape[2:] if name in epilogue.channel_vectors else ():
                array = array.with_axis(1)
            arrays.append(broadcast(array, shape))
        return cls(epilogue, tuple(arrays))

    @property
    def named(self) -> dict[str, DeviceArray]:
        return dict(zip(self.epilogue.terms, self.arrays, strict=True))

    def viewed(self, view: Callable[[DeviceArray], DeviceArray]) -> "Ending":
        return Ending(self.epilogue, tuple(map(view, self.arrays)))

    def at(self, index: Sequence[slice]) -> "Ending":
        return self.viewed(lambda array: sliced(array, index))


def packed_epilogue(epilogue: Epilogue, arrays: Sequence[bytes]) -> bytes:
    given, constants = dict(zip(epilogue.terms, arrays, strict=True)), _NEUTRAL | dict(epilogue.constants)
    terms = [given.get(name, NO_ARRAY) + struct.pack("d", constants[name]) for name in _NEUTRAL]
    low, high = epilogue.clip or (None, None)
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    return b"".join([*terms, struct.pack("2dq", *bounds, _ACTIVATION_CODES[epilogue.activation])])


def store_finished(block: Array, out: Array, ending: Ending) -> None:
    """For a kernel's NumPy form, where the ending holds views. `block` is in the type of sums, and is written to."""
    ending.epilogue.apply(block, cast(dict[str, Array], ending.named))
    np.copyto(out, block)


@remembered
def _launches(program: Program, product: DeviceArray, out: DeviceArray, ending: Ending) -> list[Launch]:
    types = {"SOURCE": type_name(product.dtype), "ELEMENT": type_name(out.dtype)}
    return [
        Launch(
            (walk.blocks, 1),
            b"".join([walk.extents, *walk.arrays[:2], packed_epilogue(ending.epilogue, walk.arrays[2:])]),
            {**types, "DIMENSIONS": walk.dimensions},
        )
        for walk in walks_over((out, product, *ending.arrays))
    ]


def _in_numpy(product: Array, out: Array, ending: Ending) -> None:
    store_finished(product.astype(sum_type(product.dtype)), out, ending)


# `out` gets the epilogue of `product`, which it may be.
FINISH = OwnKernel(__package__, "finish.cu", _launches, _in_numpy)
