"""A matrix that glum takes as it is, in the place of one of tabmat's."""

from typing import Any

import numpy as np
import tabmat  # type: ignore[import-untyped]


class StandIn(tabmat.MatrixBase):  # type: ignore[misc]
    """Whatever a subclass does not compute itself is left to `plain`."""

    @property
    def plain(self) -> Any:
        """The tabmat matrix with the same entries."""
        raise NotImplementedError

    def __copy__(self) -> "StandIn":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker process gets the plain matrix, so it starts no CUDA."""
        return tabmat.as_tabmat, (self.plain,)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.toarray(), dtype)

    def __getitem__(self, key: Any) -> Any:
        return self.plain[key]

    def matvec(self, vec: Any, cols: Any = None, out: Any = None) -> Any:
        return self.plain.matvec(vec, cols, out)

    def transpose_matvec(self, vec: Any, rows: Any = None, cols: Any = None, out: Any = None) -> Any:
        return self.plain.transpose_matvec(vec, rows, cols, out)

    def getcol(self, i: int) -> Any:
        return self.plain.getcol(i)

    def toarray(self) -> Any:
        return self.plain.toarray()

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return self.plain.astype(*args, **kwargs)

    def get_names(self, *args: Any, **kwargs: Any) -> Any:
        return self.plain.get_names(*args, **kwargs)

    def _get_col_stds(self, weights: Any, col_means: Any) -> Any:
        return self.plain._get_col_stds(weights, col_means)


# glum's checks pass a categorical matrix on, and rebuild every other kind from its arrays.
tabmat.CategoricalMatrix.register(StandIn)
