"""LAPACK for one small matrix, by the shortest way and on the calling thread.

SciPy's OpenBLAS shares out even the smallest solves, and on busy cores waits milliseconds for its threads.
"""

import ctypes
import functools
from typing import Any

import numpy as np

from gpu_linalg._backends.host import libraries
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, DType
from gpu_linalg._backends.host.routines import Integer
from gpu_linalg._signals import reraise_if_from_handler

_TRIANGLES = (b"U", b"L")
_TRANSPOSES = (b"N", b"T", b"C")
_ZERO = ctypes.byref((ctypes.c_double * 2)())  # in any of the four types


@functools.cache
def _function(dtype: DType, name: str) -> Any:
    return libraries.team_function(BLAS_PREFIXES[dtype] + name)


@functools.lru_cache(maxsize=1024)
def _size(value: int) -> object:
    return ctypes.byref(Integer(value))


def _start(matrix: Any) -> object:
    """Of an F-ordered matrix. The buffer protocol takes a third of the time of `ndarray.ctypes`."""
    try:
        return ctypes.byref(ctypes.c_char.from_buffer(matrix.T))
    except TypeError as error:  # it is read-only
        reraise_if_from_handler(error)
        return matrix.ctypes


def _readable(a: Array, dtype: DType) -> Array:
    a = np.asarray(a, dtype, "F")
    return a if a.flags.aligned else a.copy("F")


def potrf(a: Array) -> int:
    """Overwrite an F-ordered matrix with its lower factor. Returns LAPACK's `info`."""
    info, order, rest = Integer(), _size(len(a)), _size(len(a) - 1)
    start = ctypes.c_char.from_buffer(a.T.data)
    _function(a.dtype, "potrf")(b"L", order, ctypes.byref(start), order, ctypes.byref(info))
    _function(a.dtype, "laset")(b"U", rest, rest, _ZERO, _ZERO, ctypes.byref(start, len(a) * a.itemsize), order)
    return info.value


def potrf_each(stack: Array) -> bool:
    """As `potrf`, for matrices that follow each other in memory. False once LAPACK refuses one."""
    n, start, info = stack.shape[-1], ctypes.c_char.from_buffer(stack.mT.data), Integer()
    factorise, clear = _function(stack.dtype, "potrf"), _function(stack.dtype, "laset")
    order, rest, column = _size(n), _size(n - 1), n * stack.itemsize
    for offset in range(0, stack.nbytes, n * column):
        factorise(b"L", order, ctypes.byref(start, offset), order, ctypes.byref(info))
        if info.value:
            return False
        clear(b"U", rest, rest, _ZERO, _ZERO, ctypes.byref(start, offset + column), order)
    return True


def potrs(dtype: DType, factor: Array, b: Array, lower: bool) -> Array:
    """A⁻¹B, given a Cholesky factor of A."""
    factor, x = _readable(factor, dtype), np.array(b, dtype, order="F")
    order, columns = _size(len(x)), _size(x.size // len(x))
    matrices = _start(factor), order, _start(x), order
    _function(dtype, "potrs")(_TRIANGLES[lower], order, columns, *matrices, ctypes.byref(Integer()))
    return x


def potri(factors: Array) -> None:
    """Overwrite F-ordered lower factors that follow each other in memory with the lower triangles of the inverses."""
    n, start = factors.shape[-1], ctypes.c_char.from_buffer(factors.mT.data)
    function, order, info = _function(factors.dtype, "potri"), _size(n), ctypes.byref(Integer())
    for offset in range(0, factors.nbytes, n * n * factors.itemsize):
        function(b"L", order, ctypes.byref(start, offset), order, info)


def trtrs(dtype: DType, a: Array, b: Array, lower: bool, trans: int, unit_diagonal: bool) -> tuple[Array, int]:
    """A⁻¹B for a triangular A, and the position of a zero on its diagonal, counted from 1."""
    a, x, info = _readable(a, dtype), np.array(b, dtype, order="F"), Integer()
    order, columns = _size(len(x)), _size(x.size // len(x))
    flags = _TRIANGLES[lower], _TRANSPOSES[trans], b"U" if unit_diagonal else b"N"
    _function(dtype, "trtrs")(*flags, order, columns, _start(a), order, _start(x), order, ctypes.byref(info))
    return x, info.value
