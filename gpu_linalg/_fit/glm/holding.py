"""The rows of a fit in this process: held for its length, beside X, and given back as they were."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpu_linalg._arrays.array import Array as RowArray
from gpu_linalg._arrays.array import asarray
from gpu_linalg._arrays.declaring import resident
from gpu_linalg._arrays.design.building import design
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._fit.glm.model import Model
from gpu_linalg._fit.glm.rows import Place, Rows
from gpu_linalg._fit.surviving import surviving
from gpu_linalg._fit.wls import wls
from gpu_linalg._fit.wls.result import WlsFit
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._plan.reuse import STEPS_OF_A_FIT, each_call_counting

# On the host, NumPy is done with a vector of this length before an `Array` has shared it out.
_MOST_PLAIN_ROWS = 50_000


class LocalPasses:
    """`stack` ends what it holds."""

    def __init__(self, model: Model, x: Operand | Design, vectors: Sequence[Operand | None], stack: ExitStack) -> None:
        with each_call_counting(STEPS_OF_A_FIT):  # so that no pass runs on the CPU before the first XᵀWX starts CUDA
            matrix = _held_matrix(x, stack)
        stays = bool(matrix.devices) or matrix.shape[0] > _MOST_PLAIN_ROWS
        held = [None if vector is None else _held_vector(vector, stays, stack) for vector in vectors]
        self._rows = Rows(model, _viewed_as(RowArray if stays else Resident, matrix), *held)
        stack.callback(self._rows.forget)

    def __call__(self, name: str, *arguments: Any) -> Any:
        return surviving(lambda: getattr(self._rows, name)(*arguments), self._rows.forget)

    def least_squares(self, place: Place, observed: bool, penalty: Array) -> WlsFit:
        rows = self._rows
        fit: WlsFit = surviving(
            lambda: wls(rows.x, *rows.working(place, observed), penalty=penalty, dependent="zero", full=True),
            rows.forget,
        )
        return fit


def _held_matrix(x: Operand | Design, stack: ExitStack) -> Any:
    """The caller's own resident X stays open, and where it is."""
    if isinstance(x, Sparse):
        x = design(x.values)
    if isinstance(x, Design):
        return x if x._held_rows() is not None else stack.enter_context(x._held_as(Resident, False, None, lend=False))
    assert isinstance(x, Dense)
    if x.device_store is not None and not x.transposed and x.dtype.itemsize <= 8:
        return Resident(x.device_store, False, x.view)
    values = host_values(x)
    # A view takes the loan, so the caller's array keeps its flags.
    return stack.enter_context(resident(values.view(), dtype=np.float64 if values.itemsize > 8 else None))


def _viewed_as(kind: type[Resident], x: Any) -> Any:
    """The same memory, with products of another kind."""
    if not isinstance(x, Design):
        return kind(x._store, x._transposed, x._view)
    parts = [
        _viewed_as(kind, part) if along == "rows" else part for part, along in zip(x._parts, x._alongs, strict=True)
    ]
    return Design(x._rows, x._pieces(parts))


def _held_vector(vector: Operand, stays: bool, stack: ExitStack) -> Any:
    if stays and isinstance(vector.keeper, RowArray) and vector.dtype == np.float64 and vector.ndim == 1:
        return vector.keeper
    values = np.asarray(host_values(vector), np.float64).reshape(-1)
    return stack.enter_context(asarray(values.view())) if stays else values


def host_values(operand: Operand) -> Array:
    """Without a copy, where it is dense and on the host."""
    if operand.store is not None:
        return Resident(operand.store, operand.transposed, operand.view)._current_values()
    values: Array = operand.values.toarray() if isinstance(operand, Sparse) else operand.values
    return values
