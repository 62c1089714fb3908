"""Checking the arguments, as far as that needs no pass over the rows."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._arrays.design.building import read_design
from gpu_linalg._arrays.design.from_tabmat import is_tabmat
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.design.tables import Recipe, as_table
from gpu_linalg._fit.glm.holding import host_values
from gpu_linalg._fit.glm.model import Model, Settings
from gpu_linalg._operands.alignment import warn_if_misaligned, warn_if_reordered
from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.labels import column_labels, origin_of
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._ops.products import as_design


class Problem(NamedTuple):
    x: Operand | Design
    vectors: list[Operand | None]  # y, the weights and the offset
    settings: Settings
    columns: Sequence[str]
    recipes: tuple[Recipe, ...] | None  # if x came from tables


def bind(
    x: Any,
    y: Any,
    family: Any,
    link: Any,
    weights: Any,
    offset: Any,
    penalty: Any,
    start: Any,
    tol: Any,
    max_iter: Any,
    dependent: Any,
) -> Problem:
    model = Model(family, link)
    if not isinstance(dependent, str) or dependent not in ("raise", "zero"):
        raise ValueError(f"glm: dependent must be 'raise' or 'zero', not {dependent!r}")
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < 1:
        raise ValueError("glm: tol must be a number from 0 to below 1")
    if not isinstance(max_iter, numbers.Integral) or int(max_iter) < 1:
        raise ValueError("glm: max_iter must be a whole number, and at least 1")
    x = in_memory(x, "x")
    matrix = _as_matrix(x)
    n, p = matrix.shape
    if not n:
        raise ValueError("glm: x has no rows")
    named = {"y": y, "weights": weights, "offset": offset}
    vectors = [
        None if value is None and name != "y" else as_vector(value, name, n, "glm") for name, value in named.items()
    ]
    own = origin_of(matrix._row_labels, "x") if isinstance(matrix, Design) else matrix.origin
    warn_if_misaligned([own, *[None if each is None else each.origin for each in vectors]], ["np", "n1", "n1", "n1"])

    columns = matrix.columns if isinstance(matrix, Design) else _names(column_labels(x), p)
    values = np.zeros(()) if penalty is None else _for_columns(penalty, "penalty", columns, [(), (p,), (p, p)])
    if ((values.diagonal() if values.ndim == 2 else values) < 0).any():
        raise ValueError("glm: penalty must not be negative")
    first = None if start is None else _for_columns(start, "start", columns, [(p,)])
    settings = Settings(model, values, first, float(tol), int(max_iter), dependent, is_table(x))
    return Problem(matrix, vectors, settings, columns, matrix._recipes if isinstance(matrix, Design) else None)


def is_table(x: Any) -> bool:
    """A lone column is no matrix, here as in the other operations."""
    return hasattr(type(x), "columns") and as_table(x) is not None


def as_vector(value: Any, name: str, rows: int, function: str) -> Operand:
    vector = _real(as_operand(value, name), name, function)
    if vector.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{function}: {name} of shape {vector.shape} must have one entry for each of the {rows:,} rows of x"
        )
    return vector


def _as_matrix(x: Any) -> Operand | Design:
    if is_table(x) or is_tabmat(x):
        return read_design(x, "x")
    if not isinstance(x, Design):
        return _real(as_design(x, "glm"), "x", "glm")
    if x._transposed:
        raise ValueError("glm: x is the transpose of a design, which has no blocks of columns; pass its toarray()")
    return x


def _real(operand: Operand, name: str, function: str) -> Operand:
    if operand.dtype.kind == "c":
        raise ValueError(f"{function}: {name} is complex, and must be real")
    return operand


def _names(labels: list[Any] | None, width: int) -> list[str]:
    return [f"x{position}" for position in range(width)] if labels is None else list(map(str, labels))


def _for_columns(value: Any, name: str, columns: Sequence[str], shapes: list[tuple[int, ...]]) -> Array:
    operand = _real(as_operand(value, name), name, "glm")
    if operand.shape not in shapes:
        allowed = " or ".join(f"of shape {shape}" if shape else "a number" for shape in shapes)
        raise ValueError(
            f"glm: {name} of shape {operand.shape} must be {allowed}, for the {len(columns):,} columns of x"
        )
    if operand.origin is not None:
        warn_if_reordered(columns, operand.origin, range(operand.ndim))
    values = np.array(host_values(operand), np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"glm: {name} must not contain infs or NaNs")
    return values
