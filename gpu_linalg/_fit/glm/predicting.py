"""A fit's means for new rows."""

from typing import Any

import numpy as np

from gpu_linalg._arrays.array import Array as RowArray
from gpu_linalg._arrays.design.building import read_design
from gpu_linalg._arrays.design.from_tabmat import is_tabmat
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._fit.glm.arguments import as_vector, is_table
from gpu_linalg._fit.glm.holding import host_values
from gpu_linalg._fit.glm.links import LINKS
from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg._operands.alignment import warn_if_misaligned, warn_if_reordered
from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.labels import origin_of
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._ops.products import as_design


@np.errstate(all="ignore")
def predicted(fit: GlmFit, x: Any, offset: Any) -> Any:
    x = in_memory(x, "x")
    matrix = _as_matrix(fit, x)
    rows, width = matrix.shape
    if width != len(fit.coef):
        raise ValueError(f"predict: x has {width:,} columns, but the fit has {len(fit.coef):,}")
    vector = None if offset is None else as_vector(offset, "offset", rows, "predict")
    eta = matmul(matrix, fit.coef)
    if vector is not None:
        warn_if_misaligned([origin_of(x, "x"), vector.origin], ["np", "n1"])
        stays = isinstance(eta, RowArray) and isinstance(offset, RowArray)
        eta = eta + (offset if stays else host_values(vector)).reshape(-1)
    return LINKS[fit.link](eta).mu


def _as_matrix(fit: GlmFit, x: Any) -> Any:
    if is_table(x) and fit._recipes is not None:
        return Design(0, [], fit._recipes).transform(x)
    if is_tabmat(x):
        x = read_design(x, "x")
    if isinstance(x, Design):
        if fit._recipes is not None and x._recipes is not None and x.columns != fit.columns:
            raise ValueError(
                "predict: the columns of x are not the fit's; pass the table itself, to give it the fit's levels"
            )
        return x
    operand = as_design(x, "predict")
    if operand.dtype.kind == "c":
        raise ValueError("predict: x is complex, and must be real")
    if operand.origin is not None:
        warn_if_reordered(fit.columns, operand.origin, [1])
    return x if operand.store is not None else operand.values
