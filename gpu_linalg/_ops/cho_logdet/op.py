"""The function `cho_logdet`. It reads only a diagonal, so there is nothing to route."""

from typing import Any, overload

import numpy as np

from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import as_out
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.cho_solve.op import Factor
from gpu_linalg._ops.squares import as_square, put, real_type
from gpu_linalg._ops.systems import as_pair, dense, lapack_type
from gpu_linalg._run.host_route import QUIET


@overload
def cho_logdet(c_and_lower: Factor, *, out: Array | None = None) -> Any: ...
@overload
def cho_logdet(c_and_lower: Factor, *, out: Out) -> Out: ...
def cho_logdet(c_and_lower: Factor, *, out: Any = None) -> Any:
    """Compute the natural logarithm of A's determinant from A's Cholesky factor.

    It leaves no record of its own. A factor that has to come down from a GPU leaves an `asarray` record.

    Parameters
    ----------
    c_and_lower : tuple
        The factor, of shape (..., n, n), and whether it is a lower one: what `cho_factor` or SciPy's function of that
        name returned. The factor may be a `Resident`. Only its diagonal is used.
    out : numpy.ndarray or Resident, optional
        Where to put the result.

    Returns
    -------
    float or numpy.ndarray, shape (...)
        One real number for each matrix, in the factor's precision: −∞ if the diagonal has a zero, and NaN if it has
        NaN. It is `out` if that is given.

    Raises
    ------
    ValueError
        If `c_and_lower` is no pair, the factor is not square, or `out` has another shape.
    TypeError
        If `out` cannot hold the result's type.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> factor = gl.cho_factor(np.array([[4.0, 2.0], [2.0, 5.0]]))
    >>> print(np.exp(gl.cho_logdet(factor)).round(6))
    16.0
    """
    c: Any = as_pair(c_and_lower, "cho_logdet")[0]
    factor = as_square(c, "cho_logdet", "c")
    shape, dtype = factor.shape[:-2], real_type(lapack_type(factor))
    if out is None and shape and factor.keeper is not None and not factor.transposed:
        out = factor.keeper._beside(shape, dtype, False)
    target = as_out(out, shape, dtype)
    if factor.store is not None:
        _bring_down(c, factor.store)
    is_sparse_matrix = isinstance(factor, Sparse) and not shape
    diagonal = factor.values.diagonal() if is_sparse_matrix else dense(factor.values).diagonal(0, -2, -1)
    result = QUIET.copy().run(_twice_the_logarithms, diagonal, dtype)
    if target is None:
        return result
    put(result, target)
    return out


def _bring_down(c: Any, store: Store) -> None:
    if store.bytes_to_fetch():
        c._fetched_on_record()
    else:
        store.fetch(Tally())  # which refuses an array that has no values


def _twice_the_logarithms(diagonal: Array, dtype: np.dtype[Any]) -> Any:
    wide = np.asarray(diagonal, complex if diagonal.dtype.kind == "c" else float)
    return dtype.type(2 * np.log(np.abs(wide)).sum(axis=-1))
