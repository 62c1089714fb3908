"""The other libraries, and the ways of writing each job in them."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from benchmarks.data import Array
from benchmarks.timing import measure

# PyTorch first: it needs the NVIDIA libraries it was built with, and the first copy loaded serves the process.
GPU_MODULES = ("torch", "cupy", "nvmath.linalg.advanced")

Form = Callable[..., Any]


class MissingPeerError(Exception):
    """A peer is not installed, or cannot be loaded."""


def load(module: str) -> Any:
    found = _import(module)
    if isinstance(found, str):
        raise MissingPeerError(found)
    return found


@cache
def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:
        return f"cannot import {module}: {str(error).strip().partition(chr(10))[0]}"


def import_early(*modules: str) -> None:
    """Import now, so that no timing pays for it. A failure is reported by the rows that need the module."""
    for module in modules:
        _import(module)


def free_device_pools() -> None:
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


# Elementwise kernels are quick only along the contiguous axis, so the best form depends on the order.
WEIGHTED_FORMS: dict[str, Form] = {
    "x.T @ (w[:, None] * y)": lambda x, y, w: x.T @ (w[:, None] * y),
    "x.T @ (y.T * w).T": lambda x, y, w: x.T @ (y.T * w).T,
    "((y.T * w) @ x).T": lambda x, y, w: ((y.T * w) @ x).T,
    "((w[:, None] * y).T @ x).T": lambda x, y, w: ((w[:, None] * y).T @ x).T,
}


def fastest_weighted_form(x: Any, y: Any, w: Any, forms: dict[str, Form] = WEIGHTED_FORMS) -> str:
    """Which way of writing XᵀWY is quickest on these CuPy arrays."""

    def seconds(name: str) -> float:
        return measure(synchronised(forms[name], x, y, w), warm_up=True, budget=0)[0].seconds

    return min(forms, key=seconds)


def cupy_root_gram(x: Any, w: Any) -> Any:
    """XᵀWX by syrk on √w·X: half the flops, but only for weights that are not negative."""
    cupy, syrk = load("cupy"), load("cupy.cublas").syrk
    root = cupy.sqrt(w)
    scaled = root[:, None] * x if x.flags.c_contiguous else (x.T * root).T
    # syrk would copy an operand that is not in F order.
    upper = syrk("T", scaled) if scaled.flags.f_contiguous else syrk("N", scaled.T)
    return upper + cupy.triu(upper, 1).T


def upload(*arrays: Array) -> list[Any]:
    return [load("cupy").asarray(array) for array in arrays]


def synchronised(form: Form, *operands: Any) -> Callable[[], Any]:
    """`form` on CuPy arrays, finished, with its result left on the device."""
    wait = load("cupy").cuda.get_current_stream().synchronize

    def call() -> Any:
        result = form(*operands)
        wait()
        return result

    return call


def on_host(result: Any) -> Array:
    """A NumPy, CuPy or PyTorch array."""
    return result.cpu().numpy() if hasattr(result, "cpu") else result.get() if hasattr(result, "get") else result


def through_cupy(form: Form, *arrays: Array) -> Any:
    # order="A" spares a transposition on the device.
    return load("cupy").asnumpy(form(*upload(*arrays)), order="A")


def through_torch(form: Form, *arrays: Array, device: str = "cuda") -> Any:
    torch = load("torch")
    return form(*(torch.from_numpy(array).to(device) for array in arrays)).cpu().numpy()


def nvmath_matmul(a: Any, b: Any) -> Any:
    return load("nvmath.linalg.advanced").matmul(a, b)
