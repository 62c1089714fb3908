"""The function `conv`, its two gradients, and their probes."""

from collections.abc import Sequence
from typing import Any, overload

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.op import Function, Op, Probe, register, rows
from gpu_linalg._run.entry import dispatch_named
from gpu_linalg.nn._conv.binding import Settings, bind_backward_data, bind_backward_filter, bind_forward

Steps = int | Sequence[int]
Padding = int | str | Sequence[int | str | tuple[int, int]]


@overload
def conv(
    x: Matrixlike,
    w: Matrixlike,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    bias: Matrixlike | None = None,
    residual: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    residual_scale: Matrixlike | None = None,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def conv(
    x: Matrixlike,
    w: Matrixlike,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    bias: Matrixlike | None = None,
    residual: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    residual_scale: Matrixlike | None = None,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Resident,
) -> Resident: ...
def conv(
    x: Matrixlike,
    w: Matrixlike,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    bias: Matrixlike | None = None,
    residual: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    residual_scale: Matrixlike | None = None,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Any = None,
) -> Any:
    """Compute activation(scale · conv(x, w) + residual_scale · residual + bias).

    Parameters
    ----------
    x : array_like or Resident, shape (batch, channels, ...)
        The inputs, with one to three spatial dimensions and any strides.
    w : array_like or Resident, shape (filters, channels / groups, ...)
        The filters.
    stride, dilation : int or sequence of int, default 1
        The step between outputs, and between a filter's taps: one number, or one for each spatial dimension.
    padding : int, str or sequence, default 0
        Zeros around the input: a number, "valid", "same" or "full"; or, for each dimension, one of those or a pair
        (before, after).
    groups : int, default 1
        Each group of filters reads only its own group of channels.
    flip : bool, default False
        False is cross-correlation, as in PyTorch. True is true convolution, as in SciPy.
    bias, residual : float, array_like or Resident, optional
        Added: a number, a vector with an entry for each filter, or an array that is broadcast to the result.
        `residual=out` accumulates.
    activation : {"relu", "gelu", "gelu_tanh", "sigmoid", "exp"}, optional
        Applied to each entry, last of all.
    scale, residual_scale : float, array_like or Resident, optional
        Multiply the convolution and the residual, and are broadcast like `bias`.
    algorithm : {"auto", "gather", "direct", "cudnn"}, default "auto"
        How a GPU computes it. One that cannot serve gives way, and the record says why.
    workspace : int, optional
        The most bytes of working memory, on the host or on each device. By default 256 MB.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (batch, filters, ...)
        The result, which is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, a setting is out of range, or `workspace` is too small for one output.
    TypeError
        If an operand is sparse, a setting has the wrong type, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> series = np.array([[[1.0, 3.0, 2.0, 6.0]]])
    >>> nn.conv(series, np.array([[[0.5, 0.5]]]))
    array([[[2. , 2.5, 4. ]]])
    """
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    terms = {"bias": bias, "residual": residual, "scale": scale, "residual_scale": residual_scale}
    return dispatch_named(CONV, (x, w), settings | terms | {"activation": activation}, out)


@overload
def conv_backward_data(
    dy: Matrixlike,
    w: Matrixlike,
    x_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def conv_backward_data(
    dy: Matrixlike,
    w: Matrixlike,
    x_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Resident,
) -> Resident: ...
def conv_backward_data(
    dy: Matrixlike,
    w: Matrixlike,
    x_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Any = None,
) -> Any:
    """Compute the gradient of sum(dy · conv(x, w)) with respect to `x`: a transposed convolution.

    Parameters
    ----------
    dy : array_like or Resident, shape (batch, filters, ...)
        The gradient with respect to the convolution's result.
    w : array_like or Resident, shape (filters, channels / groups, ...)
        The filters.
    x_shape : sequence of int
        The shape of `x`, which the others leave open when there is a stride.
    stride, padding, dilation, groups, flip
        Those of the convolution, as `conv` takes them.
    algorithm : {"auto", "gather", "direct", "cudnn"}, default "auto"
        How a GPU computes it. One that cannot serve gives way, and the record says why.
    workspace : int, optional
        The most bytes of working memory, on the host or on each device. By default 256 MB.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape x_shape
        The gradient, which is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, a setting is out of range, or `workspace` is too small for one output.
    TypeError
        If an operand is sparse, a setting has the wrong type, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> nn.conv_backward_data(np.ones((1, 1, 3)), np.array([[[0.5, 0.5]]]), (1, 1, 4))
    array([[[0.5, 1. , 1. , 0.5]]])
    """
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    return dispatch_named(BACKWARD_DATA, (dy, w, x_shape), settings, out)


@overload
def conv_backward_filter(
    x: Matrixlike,
    dy: Matrixlike,
    w_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def conv_backward_filter(
    x: Matrixlike,
    dy: Matrixlike,
    w_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Resident,
) -> Resident: ...
def conv_backward_filter(
    x: Matrixlike,
    dy: Matrixlike,
    w_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: str = "auto",
    workspace: int | None = None,
    out: Any = None,
) -> Any:
    """Compute the gradient of sum(dy · conv(x, w)) with respect to `w`.

    Parameters
    ----------
    x : array_like or Resident, shape (batch, channels, ...)
        The inputs, with one to three spatial dimensions and any strides.
    dy : array_like or Resident, shape (batch, filters, ...)
        The gradient with respect to the convolution's result.
    w_shape : sequence of int
        The shape of the filters, (filters, channels / groups, ...).
    stride, padding, dilation, groups, flip
        Those of the convolution, as `conv` takes them.
    algorithm : {"auto", "gather", "direct", "cudnn"}, default "auto"
        How a GPU computes it. One that cannot serve gives way, and the record says why.
    workspace : int, optional
        The most bytes of working memory, on the host or on each device. By default 256 MB.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape w_shape
        The gradient, which is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, a setting is out of range, or `workspace` is too small for one output.
    TypeError
        If an operand is sparse, a setting has the wrong type, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> series = np.array([[[1.0, 3.0, 2.0, 6.0]]])
    >>> nn.conv_backward_filter(series, np.ones((1, 1, 3)), (1, 1, 2))
    array([[[ 6., 11.]]])
    """
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    return dispatch_named(BACKWARD_FILTER, (x, dy, w_shape), settings, out)


def convolution_probe(name: str, function: Function, w: Shape, *, groups: int = 1, dtype: str = "float64") -> Probe:
    """With filters of this shape, on a batch of square images or of series. Both grow with the size."""

    def shapes(entries: int) -> tuple[Shape, ...]:
        # Patches multiply the work, so the arrays are smaller than other probes'.
        positions = rows(entries, 2 * (w[0] + w[1] * groups))
        batch = max(1, round(positions**0.25 / 2))
        sides = (max(2, round((positions / batch) ** (1 / len(w[2:])))),) * len(w[2:])
        x, y = (batch, w[1] * groups, *sides), (batch, w[0], *sides)
        return (x, w) if function is conv else (y, w, x) if function is conv_backward_data else (x, y, w)

    options = ("padding", "same"), ("groups", groups)
    return Probe(name, function, shapes, dtype=dtype, options=options, secondary=True)


def _registered(function: Function, bind: Function, shape_arguments: int) -> Op:
    settings = (*Settings._fields, "x_shape", "w_shape")
    filters = {"3 x 3, 64 to 64": (64, 64, 3, 3), "5 x 5, 3 to 8": (8, 3, 5, 5)}
    probes = [convolution_probe(name, function, w) for name, w in filters.items()]
    return register(function, Op(function.__name__, bind, 2, settings, probes=probes, shape_arguments=shape_arguments))


CONV = _registered(conv, bind_forward, 0)
BACKWARD_DATA = _registered(conv_backward_data, bind_backward_data, 1)
BACKWARD_FILTER = _registered(conv_backward_filter, bind_backward_filter, 1)
