"""Arrays go to and from another GPU library with no copy, in the order of its stream."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

import gpu_linalg as gl
from tests.robustness.helpers import whole
from tests.support.routes import recorded


class Library(NamedTuple):
    upload: Callable
    download: Callable
    from_dlpack: Callable
    address: Callable
    side_stream: Callable[[], AbstractContextManager]


def cupy():
    import cupy as cp

    return Library(
        cp.asarray, cp.asnumpy, cp.from_dlpack, lambda a: a.data.ptr, lambda: cp.cuda.Stream(non_blocking=True)
    )


def torch():
    import torch

    return Library(
        lambda a: torch.from_numpy(a).cuda(),
        lambda a: a.cpu().numpy(),
        torch.from_dlpack,
        torch.Tensor.data_ptr,
        lambda: torch.cuda.stream(torch.cuda.Stream()),
    )


def jax():
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_ENABLE_X64": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    import jax.numpy as jnp

    return Library(jnp.asarray, np.asarray, jnp.from_dlpack, lambda a: a.unsafe_buffer_pointer(), nullcontext)


def main(library):
    gl.set_policy(gl.Policy(mode="gpu", devices="0"))
    x = whole(3000, 3000)
    expected = gl.gram(x)
    with library.side_stream():
        theirs, identity = library.upload(x), library.upload(np.eye(3000))
        # The first round loads kernels, which waits for the device and would hide a missing wait.
        for sign in (1, -1, 2):
            late = theirs
            for _ in range(40):
                late = late @ identity
            late = late * sign
            with gl.resident(late) as held:
                product, record = recorded(gl.matmul, held.T, x[:, 0].copy())
                assert (record.route, record.bytes_in) == ("gpu", x[0].nbytes)
                np.testing.assert_array_equal(product, sign * expected[0])
                assert library.address(library.from_dlpack(held)) == library.address(late)

        with gl.resident(x) as held, gl.empty(x.shape) as out:
            exported = library.from_dlpack(gl.gram(held, out=out))
        with gl.zeros(x.shape):  # would take the memory, had closing freed it
            gl.synchronize()
            np.testing.assert_array_equal(library.download(exported), expected)

        for dtype in (np.float32, np.float16):
            narrow = x[:50, :7].astype(dtype)
            tensor = library.upload(narrow)
            with gl.resident(tensor) as held, gl.empty((7, 7), dtype) as out:
                assert library.address(library.from_dlpack(held)) == library.address(tensor)
                exported = library.from_dlpack(gl.gram(held, out=out))
                np.testing.assert_array_equal(library.download(exported), narrow.T @ narrow, strict=True)

        counts = x[:50, :7].astype(np.int32)
        for array, values in [(theirs.T, x.T), (theirs[::2, :7], x[::2, :7]), (library.upload(counts), counts)]:
            with gl.resident(array) as held:
                np.testing.assert_array_equal(held.numpy(), values, strict=True)


if __name__ == "__main__":
    main({"cupy": cupy, "torch": torch, "jax": jax}[sys.argv[1]]())
