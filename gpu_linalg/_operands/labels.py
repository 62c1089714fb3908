"""The labels that a container gives its rows and columns."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpu_linalg._operands.libraries import library_of

# For each dimension: a pandas index, a list of column names, or None.
AxisLabels = Sequence[Any]


class Origin(NamedTuple):
    """The container that an operand was read from. Its labels are looked at only if another operand has some too."""

    name: str
    container: Any


def origin_of(value: object, name: str) -> Origin | None:
    return Origin(name, value) if library_of(value) else None


def column_labels(value: object) -> list[Any] | None:
    """The names of a matrix's columns, if it has any. No lazy container is computed for them."""
    labels = axis_labels(value)
    return list(labels[1]) if len(labels) == 2 and labels[1] is not None else None


def row_labels(value: object) -> Any:
    """A container with the labels of its rows and none of its data, or None."""
    labels = axis_labels(value)
    return None if not labels or labels[0] is None else sys.modules["pandas"].DataFrame(index=labels[0])


def axis_labels(value: Any) -> AxisLabels:
    """Empty for a container without labels."""
    kind = type(value)
    match library_of(value):
        case "pandas" if hasattr(kind, "axes"):
            return list(value.axes)
        case "xarray" if hasattr(kind, "indexes"):
            indexes = value.indexes
            return [indexes.get(dimension) for dimension in value.dims]
        case "narwhals" if hasattr(kind, "to_native"):
            return axis_labels(value.to_native())
        case "polars" if hasattr(kind, "collect_schema"):
            return None, value.collect_schema().names()
        case "pyarrow" if hasattr(kind, "column_names"):
            return None, value.column_names
        case "dask" if hasattr(kind, "columns") and value.ndim == 2:
            return None, value.columns
    return ()
