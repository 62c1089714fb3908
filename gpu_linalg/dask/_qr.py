"""QR over the chunks of X: each gives a triangle, and the calling process factorises the triangles together."""

# mypy: allow-untyped-calls

from typing import Any

import dask.array as da
import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._ops.qr import op as local
from gpu_linalg._run.recording import refusal_recorded
from gpu_linalg.dask._chunks import Chunks
from gpu_linalg.dask._jobs import Job
from gpu_linalg.dask._operands import as_chunks
from gpu_linalg.dask._products import left_on_workers
from gpu_linalg.policy import get_policy

# In units of the machine precision, and of a column's largest entry.
_SAME_TRIANGLE = 1_000


def qr(x: Any, mode: str = "reduced") -> Any:
    """Factorise X = QR as `gpu_linalg.qr` does, with each chunk's triangle computed on the worker that holds it.

    Parameters
    ----------
    x : dask.array.Array or Resident
        An n × p matrix, best chunked by rows alone.
    mode : {"reduced", "r"}, default "reduced"
        Whether to return Q and R, or R alone. R takes one pass over the chunks, and Q a second one.

    Returns
    -------
    Q : dask.array.Array
        n × min(n, p), with the row chunks of `x`, held by the workers. It is left out in the mode "r".
    R : numpy.ndarray
        min(n, p) × p and upper triangular, with no negative entry on its diagonal.

    Raises
    ------
    TypeError
        If `x` is not a Dask array, or is float16 or of extended precision.
    ValueError
        If `x` is no matrix or is closed, the sizes of its chunks are unknown, or `mode` is another one.
    RuntimeError
        If a chunk's triangle is another one in the second pass, as when its values have changed.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpu_linalg.dask as gd
    >>> x = da.from_array([[3.0, 2.0], [0.0, 0.0], [4.0, 11.0]], chunks=(2, 2))
    >>> gd.qr(x, mode="r").round(12)
    array([[ 5., 10.],
           [ 0.,  5.]])
    >>> gd.qr(x).Q.chunks
    ((2, 1), (2,))
    """
    with refusal_recorded("qr", x):
        with_q, chunks = local.wants_q(mode), as_chunks(x, "qr")
        local.factor_type(chunks.array.dtype)
    triangles = chunks.run(Job(_triangle_of, get_policy()))
    if not with_q:
        return local.qr(np.concatenate(triangles), "r")
    joint, r = local.qr(np.concatenate(triangles))
    return local.pair_type()(_q_of(chunks, triangles, joint), r)


def _triangle_of(chunk: Any) -> Array:
    return local.qr(chunk, "r")


def _q_of(chunks: Chunks, triangles: list[Array], joint: Array) -> da.Array:
    """`joint` is the Q of all the triangles."""
    shares = np.split(joint, np.cumsum([len(triangle) for triangle in triangles[:-1]], dtype=int))
    job = Job(_rows_of_q, get_policy(), lasting=True)
    return left_on_workers(chunks, job, [triangles, shares], joint.shape[1:], joint.dtype)


def _rows_of_q(chunk: Any, triangle: Array, share: Array) -> Array:
    q, r = local.qr(chunk)
    allowed = _SAME_TRIANGLE * np.finfo(r.dtype).eps * np.abs(triangle).max(axis=0, initial=0)
    if (np.abs(r - triangle) > allowed).any():
        raise RuntimeError(
            "qr: a chunk gave another triangle the second time. Its values have changed, or its columns are nearly "
            "dependent and two workers round differently. Pass resident(x), which fixes the values and the workers"
        )
    # The NaN columns of Q must not reach the earlier ones. Those of `share` bring them back.
    rows: Array = matmul(q if np.isfinite(r).all() else np.nan_to_num(q), share)
    return rows
