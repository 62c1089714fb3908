"""Where the BLAS and LAPACK functions come from, so that the team's threads can call them side by side.

Each such call has to stay on its own thread, and no limit that other code sees may change for that. MKL, and OpenBLAS
on OpenMP, take a limit for one thread, which the team's threads set for themselves. The OpenBLAS in NumPy's wheels has
a single limit for the whole process, so a second instance of it is loaded, which nobody else knows of.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

from gpu_linalg._backends import capsules
from gpu_linalg._backends.host import pools
from gpu_linalg._loading import load, once

_Routine = ctypes.CFUNCTYPE(None)
_CLOSE_ON_EXEC = 1


@functools.cache
def scipy_function(name: str) -> Any:
    """It runs on as many threads as SciPy's own calls do."""
    capsule = load("scipy.linalg.cython_blas").__pyx_capi__.get(name)
    capsule = capsule or load("scipy.linalg.cython_lapack").__pyx_capi__[name]
    return _Routine(capsules.pointer_of(capsule, capsules.name_of(capsule)))


@functools.cache
def numpy_function(name: str) -> Any:
    """SciPy's if NumPy exports none. The caller's code keeps NumPy's pool warm, and SciPy's would contend with it."""
    for pool in pools.numpy_pools():
        if pool.openblas and (function := pools.exported(pool.openblas, f"{name}_")):
            return _Routine(pools.address_of(function))
    return scipy_function(name)


@functools.cache
def team_function(name: str) -> Any:
    """It stays on the calling thread once every pool of `team_pools` is limited to one there."""
    private = _private_openblas()
    return _Routine(pools.address_of(pools.exported(private, f"{name}_"))) if private else scipy_function(name)


def team_pools() -> tuple[pools.Pool, ...]:
    return () if _private_openblas() else pools.scipy_pools()


@once
def _private_openblas() -> ctypes.CDLL | None:
    """A single-threaded instance of NumPy's OpenBLAS, if one is needed and the system can load it."""
    for pool in pools.numpy_pools():
        if pool.openblas and not pool.limit_this_thread and pools.exported(pool.openblas, "dpotrs_"):
            try:
                instance = _load_again(pool.path)
            except OSError:
                continue
            own, shared = (pools.exported(library, "openblas_set_num_threads") for library in (instance, pool.openblas))
            # Debian's libblas only forwards to the real library, and so does its copy.
            if pools.address_of(own) != pools.address_of(shared):
                own(1)
                if end_threads := getattr(instance, "blas_thread_shutdown_", None):
                    end_threads()
                return instance
    return None


def _load_again(path: str) -> ctypes.CDLL:
    """The loader hands out one instance for each file, so this takes a copy, in memory."""
    # From the C library, since conda's Python is built without `os.memfd_create`.
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    if create is None or (descriptor := create(b"gpu_linalg-blas", _CLOSE_ON_EXEC)) < 0:
        raise OSError("this system cannot load a library from memory")
    with os.fdopen(descriptor, "wb") as copy, Path(path).open("rb") as original:
        load("shutil").copyfileobj(original, copy, 2**20)
        copy.flush()
        # The loader also goes by name, and the dot keeps this one apart from whatever else is loaded by descriptor.
        # A deep bind makes the copy use its own variables, even where the original's are global.
        return ctypes.CDLL(f"/proc/self/fd/./{copy.fileno()}", os.RTLD_LOCAL | getattr(os, "RTLD_DEEPBIND", 0))
