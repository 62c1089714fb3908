"""Generalised linear models over the chunks of X: the local fit, with each of its passes spread over the workers."""

# mypy: allow-untyped-calls
import functools
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpu_linalg._arrays.resident import Resident as LocalResident
from gpu_linalg._fit.glm.arguments import bind
from gpu_linalg._fit.glm.fitting import fitted
from gpu_linalg._fit.glm.holding import LocalPasses
from gpu_linalg._fit.glm.model import Model
from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg._fit.glm.rows import GREATEST, Place
from gpu_linalg._fit.reporting import own_fit
from gpu_linalg._fit.wls import Dependent
from gpu_linalg._fit.wls.result import WlsFit
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.labels import origin_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._run.recording import refusal_recorded
from gpu_linalg._signals import in_own_context
from gpu_linalg.dask._handle import ChunksHandle
from gpu_linalg.dask._jobs import Job
from gpu_linalg.dask._least_squares import wls
from gpu_linalg.dask._operands import as_array, as_chunks, pieces_of, stand_in
from gpu_linalg.dask._products import left_on_workers
from gpu_linalg.dask._resident import Resident, held
from gpu_linalg.policy import get_policy, policy_context

_VECTORS = ("y", "weights", "offset")


@in_own_context
def glm(
    x: Any,
    y: Any,
    family: str | tuple[str, float],
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    penalty: Any = None,
    start: Any = None,
    tol: float = 1e-8,
    max_iter: int = 100,
    dependent: Dependent = "raise",
    *,
    progress: bool = False,
) -> GlmFit:
    """`gpu_linalg.glm` for a Dask matrix: the β that minimises the deviance plus βᵀSβ.

    Parameters
    ----------
    x : dask.array.Array or Resident
        An n × p matrix, best chunked by rows alone. It is resident for the call, so it must fit in the workers'
        host memory. No intercept is added.
    y : array_like or dask.array.Array
        n responses.
    family, link
        As for `gpu_linalg.glm`.
    weights, offset : array_like or dask.array.Array, optional
        Each row's prior weight, and what is added to its Xβ.
    penalty, start, tol, max_iter, dependent, progress
        As for `gpu_linalg.glm`.

    Returns
    -------
    gpu_linalg.GlmFit

    Raises
    ------
    TypeError
        If `x` is not a Dask array.
    ValueError, numpy.linalg.LinAlgError
        As for `gpu_linalg.glm`, and if the sizes of chunks are unknown.
    DeviceError
        If the mode is "gpu" and a worker has no device that can do the work.

    Warns
    -----
    UserWarning
        If the fit does not converge.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> from gpu_linalg.dask import glm
    >>> x = da.from_array([[1.0, 0.0], [1.0, 0.0], [1.0, 1.0], [1.0, 1.0]], chunks=2)
    >>> np.exp(glm(x, [1, 3, 5, 7], "poisson").coef).round(6)
    array([2., 3.])
    """
    given = dict(zip(_VECTORS, (y, weights, offset), strict=True))
    with refusal_recorded("xtwx", x, y, weights):
        chunks, vectors = as_chunks(x, "glm"), [as_array(vector, name) for name, vector in given.items()]
        matrix, response, prior, shift = map(stand_in, [chunks.array, *vectors])
        problem = bind(matrix, response, family, link, prior, shift, penalty, start, tol, max_iter, dependent)
    warn_if_misaligned([origin_of(vector, name) for name, vector in given.items()], ["n1"] * len(given))
    with own_fit("glm", problem.x.shape), np.errstate(all="ignore"), ExitStack() as stack:
        handle = x if chunks.owner is not None else stack.enter_context(Resident(held(chunks)))
        passes = _ChunkedPasses(problem.settings.model, handle, vectors)
        if chunks.client is not None and get_policy().mode == "gpu":
            # The p × p systems are solved here, and the demand for a GPU is the workers' to meet.
            stack.enter_context(policy_context(mode="auto"))
        return fitted(passes, problem, progress)


class _ChunkedPasses:
    """The fit's `Passes`. A worker keeps only X between them, so a new one can take any chunk at any step."""

    def __init__(self, model: Model, x: ChunksHandle, vectors: list[Any]) -> None:
        self._model, self._x, self._chunks, self._policy = model, x, x._chunks(), get_policy()
        self._pieces = [pieces_of(vector, self._chunks, persist=True) for vector in vectors]

    def __call__(self, name: str, *arguments: Any) -> Any:
        job = Job(functools.partial(_local_pass, self._model, name, arguments), self._policy)
        results = [result for result in self._chunks.run(job, self._pieces) if result is not None]
        return tuple(map(max if name in GREATEST else sum, zip(*results, strict=True)))

    def least_squares(self, place: Place, observed: bool, penalty: Array) -> WlsFit:
        job = Job(functools.partial(_working_columns, self._model, (place, observed)), self._policy, lasting=True)
        working = left_on_workers(self._chunks, job, self._pieces, (2,), np.float64)
        with policy_context(mode=self._policy.mode):
            return wls(self._x, working[:, 0], working[:, 1], penalty=penalty, dependent="zero", full=True)


def _local_pass(model: Model, name: str, arguments: tuple[Any, ...], x: Any, *vectors: Any) -> Any:
    """None for a chunk without rows."""
    if not x.shape[0]:
        return None
    operands = [
        None if each is None else as_operand(each, title) for each, title in zip(vectors, _VECTORS, strict=True)
    ]
    with np.errstate(all="ignore"), ExitStack() as stack:
        results = LocalPasses(model, as_operand(x, "x"), operands, stack)(name, *arguments)
        return [result.numpy() if isinstance(result, LocalResident) else result for result in results]


def _working_columns(model: Model, arguments: tuple[Any, ...], x: Any, *vectors: Any) -> Array:
    columns = _local_pass(model, "working", arguments, x, *vectors)
    return np.empty((0, 2)) if columns is None else np.column_stack(columns)
