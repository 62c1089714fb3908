"""What `glm` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._signals import in_own_context

_MOST_ROWS_IN_REPR = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmFit:
    """A generalised linear model, as `glm` fitted it. It prints as a table, and holds nothing of the rows.

    Attributes
    ----------
    family, link
        As `glm` takes them.
    columns : list of str
        The name of each coefficient: that of its column, or else ``x0``, ``x1`` and so on.
    coef : (p,) ndarray
    kept : (p,) ndarray of bool
        False for a dependent column, whose coefficient, standard error and covariances are 0.
    covariance : (p, p) ndarray
        The dispersion times the inverse of XᵀWX + S, where XᵀWX is the expected information.
    deviance : float
        Without the penalty.
    dispersion : float
        1 for the binomial, Poisson and negative binomial families. Otherwise Pearson's statistic, divided by the
        number of rows with a positive weight less `edf`.
    edf : float
        The effective degrees of freedom: the number of kept columns, less what the penalty takes.
    iterations : int
    converged : bool
        If it is False, `glm` has warned of the cause.
    _recipes
        For the library's own use.

    Examples
    --------
    >>> import pandas as pd
    >>> import gpu_linalg as gl
    >>> fit = gl.glm(pd.DataFrame({"region": ["north", "north", "south"]}), [1, 3, 4], "poisson")
    >>> fit.columns, fit.std_errors.round(6)
    (['region[north]', 'region[south]'], array([0.5, 0.5]))
    """

    family: str | tuple[str, float]
    link: str
    columns: list[str]
    coef: Array
    kept: Array
    covariance: Array
    deviance: float
    dispersion: float
    edf: float
    iterations: int
    converged: bool
    _recipes: Any = None  # plain tuples and arrays, as in a design's pickle

    @property
    def std_errors(self) -> Array:
        """The square roots of the diagonal of `covariance`."""
        errors: Array = np.sqrt(self.covariance.diagonal())
        return errors

    @in_own_context
    def predict(self, x: Matrixlike, offset: Matrixlike | None = None) -> Any:
        """Compute the mean response of each row of `x`.

        Parameters
        ----------
        x : (m, p) array_like, table, sparse matrix, Design or Resident
            If the fit came from a table, or from a design of one, a new table's columns are found by name, and its
            factors get the fit's levels.
        offset : (m,) array_like, optional
            It is added to Xβ. By default it is 0, whatever the fit had.

        Returns
        -------
        (m,) ndarray or Array
            An `Array` if `x` is one.

        Raises
        ------
        ValueError
            If the columns are not the fit's, a table has a missing value or an unseen level, or `offset` has another
            length.

        Examples
        --------
        >>> import pandas as pd
        >>> import gpu_linalg as gl
        >>> fit = gl.glm(pd.DataFrame({"region": ["north", "north", "south"]}), [1, 3, 4], "poisson")
        >>> fit.predict(pd.DataFrame({"region": ["south", "north"]})).round(6)
        array([4., 2.])
        """
        return load("gpu_linalg._fit.glm.predicting").predicted(self, x, offset)

    def __str__(self) -> str:
        return str(load("gpu_linalg._fit.glm.printing").table_of(self, len(self.coef)))

    def __repr__(self) -> str:
        return str(load("gpu_linalg._fit.glm.printing").table_of(self, _MOST_ROWS_IN_REPR))
