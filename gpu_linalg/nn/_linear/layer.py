"""A linear layer that keeps its weights."""

from typing import Any, Self, overload

import numpy as np

from gpu_linalg._arrays.residency import placed
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._memory.replicas import ReplicatedStore
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.labels import origin_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op
from gpu_linalg.nn._activations import activation_name
from gpu_linalg.nn._binding import as_dense
from gpu_linalg.nn._epilogue import is_constant
from gpu_linalg.nn._linear.op import LINEAR, linear


class Linear:
    """A layer: `linear` with a copy of its weights, packed once and whole on each device.

    Call it as `layer(x)` or `layer(x, out=out)`. It pickles, and `explain` and `try_gpu` take it like a function.

    Parameters
    ----------
    weight : array_like or Resident, shape (k, n)
        The coefficients. Later changes to this array do not reach the layer.
    bias : float, array_like or Resident, shape (n,), optional
        Added to each row of the product.
    activation : {"relu", "gelu", "gelu_tanh", "sigmoid", "exp"}, optional
        Applied to each entry, after the bias.

    Attributes
    ----------
    in_features, out_features : int
        k and n.
    devices : tuple of int
        Where the weights are; empty while they are on the host alone.

    Raises
    ------
    ValueError
        If `weight` is no matrix, `bias` does not fit it, or there is no such `activation`.
    TypeError
        If `weight` or `bias` is sparse.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> with nn.Linear(np.array([[1.0, -1.0], [2.0, -2.0]]), [0.5, 0.5], "relu") as layer:
    ...     layer(np.array([[1.0, 1.0]]))
    array([[3.5, 0. ]])
    """

    def __init__(self, weight: Matrixlike, bias: Matrixlike | None = None, activation: str | None = None) -> None:
        self._activation = activation_name(activation)
        matrix = _snapshot(weight, "weight")
        if matrix.ndim != 2:
            raise ValueError(f"Linear: weight must be a matrix, but has shape {matrix.shape}")
        row = None if bias is None or is_constant(bias, "bias") else _snapshot(bias, "bias")
        if row is not None and row.shape not in ((), (1,), matrix.shape[1:], (1, matrix.shape[1])):
            raise ValueError(
                f"Linear: bias of shape {row.shape} must have one entry for each column of weight, {matrix.shape}"
            )
        if row is not None:
            warn_if_misaligned([origin_of(weight, "weight"), origin_of(bias, "bias")], ["kn", "1n"[-row.ndim :]])
        self._weight = placed(ReplicatedStore(matrix, owned=True))
        self._bias = bias if row is None else placed(ReplicatedStore(row, owned=True))

    @property
    def in_features(self) -> int:
        """The number of columns of an input."""
        return self._weight.shape[0]

    @property
    def out_features(self) -> int:
        """The number of columns of a result."""
        return self._weight.shape[1]

    @property
    def devices(self) -> tuple[int, ...]:
        """Where the weights are; empty while they are on the host alone."""
        return self._weight.devices

    @overload
    def __call__(self, x: Matrixlike, *, out: Array | None = None) -> Array: ...
    @overload
    def __call__(self, x: Matrixlike, *, out: Resident) -> Resident: ...
    def __call__(self, x: Matrixlike, *, out: Any = None) -> Any:
        """Apply the layer to `x` of shape (..., k), as `linear` does."""
        return linear(x, self._weight, self._bias, self._activation, out=out)

    def close(self) -> None:
        """Free the weights, as the end of a `with` block does. A later call raises `ValueError`.

        Examples
        --------
        >>> import numpy as np
        >>> from gpu_linalg import nn
        >>> layer = nn.Linear(np.eye(2))
        >>> layer.close()
        >>> layer.devices
        ()
        """
        self._weight.close()
        if isinstance(self._bias, Resident):
            self._bias.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {"weight": self._weight, "bias": self._bias, "activation": self._activation}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Like a resident array, a copy starts no CUDA: it goes to the devices with its first call there."""

        def replicated(handle: Resident) -> Resident:
            return Resident(ReplicatedStore(_snapshot(handle, ""), owned=True))

        self._weight, self._activation, bias = replicated(state["weight"]), state["activation"], state["bias"]
        self._bias = replicated(bias) if isinstance(bias, Resident) else bias

    def __repr__(self) -> str:
        return f"Linear({self.in_features} -> {self.out_features}, activation={self._activation!r})"

    @property
    def _operation(self) -> Op:
        """For `explain` and `try_gpu`."""

        def bind(x: Any, *, out: Any = None) -> Call:
            return LINEAR.bind(x, self._weight, self._bias, self._activation, out=out)

        return Op(LINEAR.logged_as, bind, 1)


def _snapshot(value: Matrixlike, name: str) -> Array:
    array = value._current_values() if isinstance(value, Resident) else as_dense(value, name).array
    # The tensor cores read fastest along the inner dimension.
    return np.array(array, array.dtype.newbyteorder("="), order="F")
