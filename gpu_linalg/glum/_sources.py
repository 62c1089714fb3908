"""glum's kinds of X, each as an operand of the library and as the tabmat matrix that glum would have used."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tabmat  # type: ignore[import-untyped]
from numpy.typing import NDArray
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._caller import caller

Array = NDArray[Any]

_TABMAT = tabmat.DenseMatrix, tabmat.SparseMatrix, tabmat.CategoricalMatrix, tabmat.SplitMatrix
_KINDS: Any = gl.Resident, sparse.spmatrix, sparse.sparray, *_TABMAT
_FITTED_TYPES = np.dtype(np.float64), np.dtype(np.float32)
# With fewer stored entries, building and planning a design costs more than its products save.
_LEAST_ENTRIES = 1_000_000


class Source(NamedTuple):
    operand: Any  # an array or a design, which may be resident
    dtype: np.dtype[Any]  # what glum fits in
    plain: Callable[[], Any]  # gives the tabmat matrix, which may have to be built first
    densities: Array  # for each column, the share of the rows that store a number; NaN for a factor's level
    factors: int = 0
    places: Array | None = None  # of the columns in `operand`, unless they are in order

    def places_of(self, cols: Array | None) -> Array | None:
        if self.places is None:
            return cols
        return self.places if cols is None else self.places[cols]

    def entries_in_a_row(self, cols: Array | None) -> float:
        """On average, for tabmat, which reads a factor's codes however few of its levels are chosen."""
        return self.factors + float(np.nansum(self.densities if cols is None else self.densities[cols]))


def is_worth_a_design(entries: float) -> bool:
    """Under the mode "gpu", blocks that no device can take stay with tabmat rather than fail."""
    if gl.get_policy().mode != "gpu":
        return entries >= _LEAST_ENTRIES
    foreseen = gl.explain(gl.gram, gl.factor([0, 1]))
    if foreseen.route != "gpu":
        message = f"an X with categorical or sparse columns is left to glum, on the CPU. {foreseen.detail}"
        warnings.warn(message, RuntimeWarning, stacklevel=caller()[2])
    return foreseen.route == "gpu"


def source_of(X: Any) -> Source | None:
    """None for what glum has to convert or refuse, and for a small matrix of blocks."""
    if type(X) is not np.ndarray and not isinstance(X, _KINDS):
        return None
    if len(X.shape) != 2 or 0 in X.shape or X.dtype not in _FITTED_TYPES:
        return None
    if isinstance(X, gl.Resident):
        return Source(X, X.dtype, lambda: tabmat.DenseMatrix(X.numpy()), np.ones(X.shape[1]))
    if isinstance(X, np.ndarray):
        return Source(X, X.dtype, lambda: tabmat.DenseMatrix(X), np.ones(X.shape[1]))
    if isinstance(X, tabmat.DenseMatrix):
        return Source(X.unpack(), X.dtype, lambda: X, np.ones(X.shape[1]))
    if not is_worth_a_design(_stored_entries(X)):
        return None
    if isinstance(X, tabmat.MatrixBase):
        return of_blocks(X)
    return Source(X, X.dtype, lambda: tabmat.SparseMatrix(X), np.full(X.shape[1], X.nnz / X.shape[0] / X.shape[1]))


def _stored_entries(matrix: Any) -> int:
    if isinstance(matrix, tabmat.SplitMatrix):
        return sum(map(_stored_entries, matrix.matrices))
    if isinstance(matrix, tabmat.CategoricalMatrix):
        return len(matrix.indices)
    return int((matrix.unpack() if isinstance(matrix, tabmat.MatrixBase) else matrix).size)


def of_blocks(matrix: Any) -> Source:
    """The design keeps tabmat's blocks whole, however their columns are interleaved."""
    split = isinstance(matrix, tabmat.SplitMatrix)
    blocks, indices = (matrix.matrices, matrix.indices) if split else ([matrix], [np.arange(matrix.shape[1])])
    densities, factors = np.ones(matrix.shape[1]), 0
    for block, columns in zip(blocks, indices, strict=True):
        if isinstance(block, tabmat.CategoricalMatrix):
            densities[columns], factors = np.nan, factors + 1
        elif isinstance(block, tabmat.SparseMatrix):
            densities[columns] = np.diff(block.indptr) / matrix.shape[0]
    order = np.concatenate(indices)
    places = np.argsort(order) if (np.diff(order) < 0).any() else None
    return Source(gl.hstack(blocks), np.dtype(matrix.dtype), lambda: matrix, densities, factors, places)
