"""What `wls(..., full=True)` returns."""

from dataclasses import dataclass

import numpy as np

from gpu_linalg._operands.protocol import Array


@dataclass(frozen=True, eq=False, repr=False)
class WlsFit:
    """A least-squares fit, with what standard errors and likelihoods need. `wls(..., full=True)` returns it.

    It holds nothing with a value for each row. Only `coef` is ever float32. A number beyond the range of float64 is
    infinite or zero.

    Attributes
    ----------
    coef : (p,) or (p, q) numpy.ndarray
        The coefficients, as `wls` returns them without `full`.
    rank : int
        The number of columns that were kept.
    kept : (p,) numpy.ndarray of bool
        False for the columns that `dependent="zero"` dropped.
    inverse : (p, p) numpy.ndarray
        The inverse of XᵀWX + S over the kept columns, exactly symmetric, and zero in the other rows and columns.
    logdet : float
        The natural logarithm of the determinant of XᵀWX + S over the kept columns.
    rss : float or (q,) numpy.ndarray
        The residual sum of squares Σ wᵢ(yᵢ − xᵢβ)², without the penalty, for each column of `y`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> x, y = np.column_stack([np.ones(4), np.arange(4.0)]), [1.0, 3.0, 4.0, 8.0]
    >>> fit = gl.wls(x, y, full=True)
    >>> fit
    WlsFit(coef=[0.7, 2.2], rank=2 of 2, rss=1.8, logdet=2.99573)
    >>> variance = fit.rss / (len(y) - fit.rank)
    >>> np.sqrt(variance * fit.inverse.diagonal()).round(4)  # the standard errors
    array([0.7937, 0.4243])
    """

    coef: Array
    rank: int
    kept: Array
    inverse: Array
    logdet: float
    rss: float | Array

    def __repr__(self) -> str:
        coef, rank, rss = _brief(self.coef), f"{self.rank} of {len(self.kept)}", _brief(self.rss)
        return f"WlsFit(coef={coef}, rank={rank}, rss={rss}, logdet={self.logdet:.6g})"


def _brief(values: float | Array) -> str:
    text = np.array2string(np.asarray(values), separator=", ", threshold=12, formatter={"float_kind": "{:.6g}".format})
    return " ".join(text.split())
