"""Any routine of LAPACK or BLAS, called on arrays as they lie: for calls long enough to be set up each time."""

import ctypes
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import libraries, pools, team
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, DType, address
from gpu_linalg._backends.host.routines import Integer

# Wide enough for either build of LAPACK. A narrower one packs its integers at the start of such an array.
INDEX = np.dtype(Integer)

Argument = bytes | int | float | Array


class Lapack(NamedTuple):
    """The routines of one type. A column-major matrix stands for its address and its leading dimension."""

    dtype: DType
    threads: int  # that each call shares its work among. With one, it is meant for a thread of the team.

    def __call__(self, name: str, *arguments: Argument) -> int:
        """Returns LAPACK's `info`, which a routine that has none leaves at 0."""
        team.checkpoint()
        info, passed = Integer(), []
        for argument in arguments:
            passed += self._by_reference(argument)
        function = libraries.numpy_function if self.threads > 1 else libraries.team_function
        function(BLAS_PREFIXES[self.dtype] + name)(*passed, ctypes.byref(info))
        if info.value % 2**32 >= 2**31:
            raise RuntimeError(f"LAPACK's {name} refused its argument {-info.value % 2**32}")
        return info.value

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def has_wide_integers(self) -> bool:
        """Whether they have 64 bits, and so overwrite all of one."""
        pivot = np.full(1, -1, INDEX)
        self("getrf", 1, 1, np.ones((1, 1), self.dtype), pivot)
        return bool(pivot[0] == 1) and INDEX.itemsize == 8

    def _by_reference(self, argument: Argument) -> list[object]:
        if isinstance(argument, bytes):
            return [argument]
        if isinstance(argument, int):
            return [ctypes.byref(Integer(argument))]
        if isinstance(argument, float):  # a complex number begins with its real part, so it serves as either
            return [np.array(argument, self.dtype).tobytes()]
        start = ctypes.c_void_p(address(argument))
        if argument.ndim < 2:
            return [start]
        leading = max(argument.strides[1] // argument.itemsize, len(argument))
        return [start, ctypes.byref(Integer(leading))]


def is_openblas() -> bool:
    return any(pool.openblas for pool in pools.numpy_pools())


def has_usable_pool() -> bool:
    """Not if NumPy's BLAS or LAPACK would start more threads than can run."""
    return not pools.exceed_cores(pools.numpy_pools())


def positions(pivots: Array) -> Array:
    """Counted from 0, of an array of `INDEX` zeros that LAPACK has filled with positions counted from 1."""
    return (pivots if pivots[-1] else pivots.view(np.int32)[: len(pivots)]).astype(np.intp) - 1
