"""The function `linear`, its binding and its probes."""

import math
from typing import Any, overload

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, Probe, register, rows
from gpu_linalg._run.entry import dispatch_named
from gpu_linalg.nn._binding import as_dense, call_of, rows_times
from gpu_linalg.nn._epilogue import Bounds, bind_epilogue
from gpu_linalg.nn._linear.kernel import FinishedProduct


@overload
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Resident,
) -> Resident: ...
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Any = None,
) -> Any:
    """Compute clip(activation(scale · (x @ weight) + bias)), with no temporary of the result's size.

    Parameters
    ----------
    x : array_like or Resident, shape (..., k)
        The inputs, one in each row. Integers and booleans count as float64, in every operand.
    weight : array_like or Resident, shape (k, n) or (k,)
        The coefficients. Pass `weight.T` for PyTorch's layout.
    bias : float, array_like or Resident, optional
        Added to the product, to whose shape it is broadcast: (n,) has one for each column, and (m, 1) for each row.
    activation : {"relu", "gelu", "gelu_tanh", "sigmoid", "exp"}, optional
        Applied to each entry, after the scale and the bias.
    scale : float, array_like or Resident, optional
        Multiplies the product, and is broadcast like `bias`.
    clip : tuple of (float or None, float or None), optional
        The least and the greatest value of the result.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., n) or (...)
        The result, which is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, or `activation` or `clip` is not valid.
    TypeError
        If an operand is sparse, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> x = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> exposure = np.array([10.0, 20.0, 5.0])
    >>> nn.linear(x, [0.0, np.log(2.0)], np.log(exposure), "exp").round(6)
    array([10., 40., 20.])
    """
    return dispatch_named(LINEAR, (x, weight, bias, activation), {"scale": scale, "clip": clip}, out)


def _bind(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: Any = None,
    *,
    scale: Any = None,
    clip: Any = None,
    out: Any = None,
) -> Call:
    left, right = as_dense(x, "x"), as_dense(weight, "weight")
    x_shape, weight_shape = left.shape, right.shape
    if len(weight_shape) not in (1, 2) or x_shape[-1:] != weight_shape[:1]:
        hint = "; pass weight.T for PyTorch's layout" if x_shape and x_shape[-1:] == weight_shape[1:] else ""
        raise ValueError(
            f"linear: weight of shape {weight_shape} must have a row or an entry for each column of x, {x_shape}{hint}"
        )
    labels, result = rows_times(left, "x", weight_shape[1:])
    epilogue, terms, dtype = bind_epilogue((left, right), result, activation, clip, bias=bias, scale=scale)
    operands = [(left, labels), (right, "kn"[: len(weight_shape)]), *terms]
    sides = math.prod(x_shape[:-1]), weight_shape[0], math.prod(weight_shape[1:])
    kernel = FinishedProduct(epilogue, dtype, math.prod(result[0]))
    return call_of("linear", operands, result, kernel, splittable=result[1], sides=sides, dtype=dtype, out=out)


def layer_probe(name: str, inputs: int, outputs: int, activation: str, dtype: str = "float64") -> Probe:
    def shapes(entries: int) -> tuple[Shape, ...]:
        return (rows(entries, inputs + outputs), inputs), (inputs, outputs), (outputs,)

    return Probe(name, linear, shapes, dtype=dtype, options=(("activation", activation),), secondary=True)


_PROBES = (layer_probe("256 to 256", 256, 256, "relu"), layer_probe("32 to 16", 32, 16, "relu"))
LINEAR = register(linear, Op("linear", _bind, 3, settings=("clip",), probes=_PROBES))
