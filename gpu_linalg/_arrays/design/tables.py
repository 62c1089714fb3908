"""A pandas, polars or Arrow table as blocks, and the recipe that makes the same columns of another."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._arrays.design.levels import coded
from gpu_linalg._arrays.design.numeric import borrowed, real_numbers, viewed_together
from gpu_linalg._arrays.design.pieces import INTERCEPT, Piece, indicators, numbers
from gpu_linalg._loading import load
from gpu_linalg._operands.libraries import library_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.tables import CATEGORICAL, column_title, kind_of

# A column's label, and its levels unless it holds numbers.
Variable = tuple[Any, Array | None]
# The variables, `intercept` and `drop_first`. Plain tuples, so that a pickle names nothing private.
Recipe = tuple[tuple[Variable, ...], bool, bool]

_LEVELLED = (*CATEGORICAL, "String", "Binary")


class Table(NamedTuple):
    """A series or a lone Arrow column is a table of one column."""

    labels: list[Any]
    column_at: Callable[[int], Any]
    rows: int


class _Column(NamedTuple):
    label: Any
    source: Any
    values: Array  # its numbers, or its codes
    levels: Array | None = None


def as_table(data: Any) -> Table | None:
    library: Any = sys.modules.get(library_of(data) or "")
    match library_of(data):
        case "pandas" if isinstance(data, library.DataFrame):
            return Table(data.columns.tolist(), lambda position: data.iloc[:, position], len(data))
        case "polars" if isinstance(data, library.DataFrame):
            return Table(data.columns, data.to_series, len(data))
        case "pyarrow" if isinstance(data, library.Table | library.RecordBatch):
            return Table(data.column_names, data.column, data.num_rows)
        case "pandas" | "polars" | "pyarrow" if _is_column(data):
            return Table([label_of(data)], lambda _: data, len(data))
    return None


def _is_column(value: object) -> bool:
    return hasattr(type(value), "__array__") and hasattr(type(value), "__len__")


def label_of(column: object) -> Any:
    """None if it has no name."""
    label = getattr(column, "name", None) if library_of(column) and _is_column(column) else None
    return None if isinstance(label, str) and not label else label


def read_table(table: Table, name: str, intercept: bool, drop_first: bool) -> tuple[list[Piece], Recipe]:
    read = []
    for position, label in enumerate(table.labels):
        column, title = table.column_at(position), _title(label, name)
        if _is_factor(column):
            read.append(_Column(label, column, *coded(column, title)))
        else:
            read.append(_Column(label, column, _vector(column, title)))
    recipe = tuple([(each.label, each.levels) for each in read]), intercept, drop_first
    return list(_pieces(read, intercept, drop_first)), recipe


def follow_recipe(recipe: Recipe, table: Table, name: str) -> list[Piece]:
    variables, intercept, drop_first = recipe
    read = []
    for (label, levels), position in zip(variables, _positions([v[0] for v in variables], table, name), strict=True):
        column, title = table.column_at(position), _title(label, name)
        if levels is not None:
            read.append(_Column(label, column, *coded(column, title, levels)))
        elif table.rows and _is_factor(column):
            raise ValueError(f"{title} is categorical or text, but held numbers when the design was made")
        else:
            read.append(_Column(label, column, _vector(column, title) if table.rows else np.empty(0)))
    return list(_pieces(read, intercept, drop_first))


def _positions(labels: list[Any], table: Table, name: str) -> Iterator[int]:
    """Columns of one name are matched in order. Only pandas has names that are not text, so 0 also finds "0"."""
    places: dict[tuple[str, bool], list[int]] = {}
    for position, label in enumerate(table.labels):
        places.setdefault(_key(label), []).append(position)
    wanted, taken = Counter(map(_key, labels)), Counter[tuple[str, bool]]()
    for label in labels:
        text, is_text = key = _key(label)
        found = places.get(key, [])
        if not found and (text, not is_text) not in wanted:
            found = places.get((text, not is_text), [])
        if not found:
            raise ValueError(f"{column_title(label, 'the design')} is not in {name}")
        if len(found) != wanted[key]:
            raise ValueError(f"{column_title(label, name)} comes {len(found)} times, and {wanted[key]} in the design")
        yield found[taken[key]]
        taken[key] += 1


def _key(label: object) -> tuple[str, bool]:
    """NaN, which can be a label, does not equal itself."""
    return str(label), isinstance(label, str)


def _pieces(read: list[_Column], intercept: bool, drop_first: bool) -> Iterator[Piece]:
    if intercept:
        yield INTERCEPT
    for _, neighbours in itertools.groupby(read, key=lambda column: column.levels is None):
        labels, sources, values, levels = zip(*neighbours, strict=True)
        if levels[0] is None:
            for run, matrix in viewed_together(values):
                yield numbers(borrowed(matrix, *sources[run]), labels[run])
        else:
            for label, codes, own in zip(labels, values, levels, strict=True):
                yield indicators(codes, own, "factor" if label is None else str(label), drop_first)


def _title(label: Any, name: str) -> str:
    return name if label is None else column_title(label, name)


def is_levelled(value: Any) -> bool:
    """Whether it is one column that a table would make a factor of."""
    return (
        library_of(value) in ("pandas", "polars", "pyarrow")
        and _is_column(value)
        and not hasattr(value, "columns")
        and _is_factor(value)
    )


def _is_factor(column: Any) -> bool:
    dtype = column.type if library_of(column) == "pyarrow" else column.dtype
    if library_of(column) == "pandas":
        dtype = getattr(dtype, "pyarrow_dtype", dtype)
        if isinstance(dtype, sys.modules["pandas"].SparseDtype):
            dtype = dtype.subtype
    if isinstance(dtype, np.dtype):
        return dtype.kind in "OUST" and _is_text(np.asarray(column))
    if library_of(dtype) == "pyarrow" and load("pyarrow").types.is_run_end_encoded(dtype):
        dtype = dtype.value_type
    kind = kind_of(dtype)
    return _is_text(np.asarray(column)) if kind == "Object" else kind in _LEVELLED


def _is_text(objects: Array) -> bool:
    kinds = set(map(type, objects))
    return not kinds or any(issubclass(kind, str | bytes) for kind in kinds)


def _vector(column: Any, title: str) -> Array:
    values = real_numbers(column, title)
    if values.ndim != 1:
        raise ValueError(f"{title} holds lists or records, not numbers")
    return values
