"""The thread pools of the BLAS libraries behind NumPy and SciPy. Their limits are the user's: they are only read."""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpu_linalg._backends.host.cores import usable_cores
from gpu_linalg._loading import load, once

THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
# OpenBLAS multiplies small matrices without packing them, and without its buffer lock, on these processors.
SMALL_KERNEL_ARCHITECTURES = ("skylakex", "cooperlake", "sapphirerapids")


class Pool(NamedTuple):
    path: str
    read: Callable[[], int | None]
    limit_this_thread: Callable[[int], object] | None  # None if a limit would bind the whole process
    openblas: ctypes.CDLL | None = None
    architecture: str = ""


def exported(library: ctypes.CDLL, name: str) -> Any:
    """A function of OpenBLAS, by any of the names that its builds give it. None if there is none."""
    affixes = itertools.product(("", "scipy_"), ("", "64_", "_64"))
    return next(filter(None, (getattr(library, f"{start}{name}{end}", None) for start, end in affixes)), None)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _pool(library: Any) -> Pool:
    path, read = library.filepath, library.get_num_threads
    if library.internal_api != "openblas":
        return Pool(path, read, getattr(library.dynlib, "MKL_Set_Num_Threads_Local", None))
    architecture = str(library.architecture).lower()
    if library.threading_layer == "openmp":
        return Pool(path, read, getattr(library.dynlib, "omp_set_num_threads", None), library.dynlib, architecture)
    if native_read := exported(library.dynlib, "openblas_get_num_threads"):
        # A call that keeps the GIL never has to queue for it again.
        read = ctypes.PYFUNCTYPE(ctypes.c_int)(address_of(native_read))
    # In this build `openblas_set_num_threads_local` sets the limit of the whole process, despite its name.
    return Pool(path, read, None, library.dynlib, architecture)


def _wheel_of(path: str) -> str | None:
    """The package whose wheel brought this library, if one did."""
    folder = Path(path).parent
    if folder.name in (".libs", ".dylibs"):
        return folder.parent.name
    return folder.stem if folder.suffix == ".libs" else None


@once
def _pools_of(module: str) -> tuple[Pool, ...]:
    """The pool of the BLAS behind a module, or every pool that it could be."""
    load(module)
    libraries = load("threadpoolctl").ThreadpoolController().select(user_api="blas").lib_controllers
    own = [library for library in libraries if _wheel_of(library.filepath) == module.partition(".")[0]]
    shared = [library for library in libraries if _wheel_of(library.filepath) is None]
    return tuple(map(_pool, own or shared))


def numpy_pools() -> tuple[Pool, ...]:
    return _pools_of("numpy")


def scipy_pools() -> tuple[Pool, ...]:
    return _pools_of("scipy.linalg.cython_blas")


@functools.cache
def numpy_has_small_kernels() -> bool:
    return any(pool.architecture in SMALL_KERNEL_ARCHITECTURES for pool in numpy_pools())


@functools.cache
def _environment_limit() -> int | None:
    for name in THREAD_VARIABLES:
        first = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP takes a number for each nesting level
        if first.isdecimal() and int(first) > 0:
            return int(first)
    return None


def cpu_threads() -> int:
    """The threads allowed now: those of NumPy's BLAS, which follows threadpoolctl and the environment."""
    allowed = usable_cores()
    pools = numpy_pools()
    if not pools:
        return min(allowed, _environment_limit() or allowed)
    for pool in pools:
        allowed = min(allowed, pool.read() or allowed)
    return allowed


def exceed_cores(pools: tuple[Pool, ...]) -> bool:
    """Whether BLAS would start more threads than can run, as it does when it overlooks a container's quota."""
    return any((pool.read() or 1) > usable_cores() for pool in pools)
