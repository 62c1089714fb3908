"""The containers that users have, and one call of each operation in which any operand can be replaced."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from tests.support.routes import over_routes
from tests.support.samples import cho_solve, definite, normal

# Input is read before any device is chosen, so one route of each kind is enough.
over_kinds_of_route = over_routes(lambda route: not route.tight and len(route.ordinals) < 2)


class Variable:
    """Like a netCDF variable: all that NumPy sees of it is `__array__`."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def arrow():
    return pytest.importorskip("pyarrow")


def polars():
    return pytest.importorskip("polars")


def xarray():
    return pytest.importorskip("xarray")


def dask_frame(table):
    arrow()  # which dask.dataframe needs
    return pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2)


def dask_array(array):
    return pytest.importorskip("dask.array").from_array(array, chunks=2, asarray=False)


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


# Each takes an Arrow table, which can hold every kind of column.
TABLES = {
    "arrow-table": lambda table: table,
    "arrow-batch": lambda table: table.to_batches()[0],
    "polars": lambda table: polars().from_arrow(table),
    "polars-lazy": lambda table: polars().from_arrow(table).lazy(),
    "narwhals": lambda table: pytest.importorskip("narwhals").from_native(table),
    "pandas-arrow": arrow_backed,
    "dask-frame": lambda table: dask_frame(arrow_backed(table)),
}
# Each takes an Arrow array.
COLUMNS = {
    "arrow-array": lambda column: column,
    "arrow-chunked": lambda column: arrow().chunked_array([column[:1], column[1:]]),
    "polars": lambda column: polars().Series(column),
    "pandas-array": pd.arrays.ArrowExtensionArray,
    "pandas-arrow": lambda column: pd.Series(pd.arrays.ArrowExtensionArray(column)),
    "dask-series": lambda column: dask_frame(pd.Series(pd.arrays.ArrowExtensionArray(column))),
}


class Usage(NamedTuple):
    function: object
    operands: dict  # by their names in errors, in the function's order

    def call(self, **replaced):
        return self.function(*(self.operands | replaced).values())


def _fit(x, y, weights, penalty):
    return gl.wls(x, y, weights, penalty=penalty)


def _layer(weight, bias):
    with nn.Linear(weight, bias) as layer:
        return layer(X)


def _values(x):
    with gl.resident(x) as handle:
        return handle.numpy()


X, SQUARE, LONG, SHORT = normal(6, 3), definite(3, 3), normal(6) ** 2, normal(3)
USAGES = {
    "matmul": Usage(gl.matmul, {"a": X, "b": SHORT}),
    "gram": Usage(gl.gram, {"x": X, "weights": LONG}),
    "crossprod": Usage(gl.crossprod, {"x": X, "y": X, "weights": LONG}),
    "quadratic_diag": Usage(gl.quadratic_diag, {"x": X, "a": SQUARE}),
    "solve_triangular": Usage(gl.solve_triangular, {"a": SQUARE, "b": SHORT}),
    "cholesky": Usage(gl.cholesky, {"a": SQUARE}),
    "cho_solve": Usage(cho_solve, {"c": SQUARE, "b": SHORT}),
    "wls": Usage(_fit, {"x": X, "y": LONG, "weights": LONG, "penalty": SQUARE}),
    "resident": Usage(_values, {"x": X}),
    "linear": Usage(nn.linear, {"x": X, "weight": SQUARE, "bias": SHORT}),
    "Linear": Usage(_layer, {"weight": SQUARE, "bias": SHORT}),
    "gather_matmul": Usage(
        nn.gather_matmul, {"a": X, "data": LONG, "row_offsets": np.arange(3), "col_offsets": np.arange(2)}
    ),
    "conv": Usage(nn.conv, {"x": normal(2, 2, 5), "w": normal(3, 2, 2)}),
}
