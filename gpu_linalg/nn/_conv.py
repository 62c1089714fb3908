"""Convolutions in one to three dimensions, and their gradients."""

from collections.abc import Sequence
from typing import Any, overload

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.op import Op, register
from gpu_linalg.nn._conv_calls import Settings, bind_backward_data, bind_backward_filter, bind_forward
from gpu_linalg.nn._entry import run_call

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
    """activation(scale · conv(x, w) + residual_scale · residual + bias).

    `x` is (batch, channels, ...) and `w` is (filters, channels / groups, ...), with any strides. This is a
    cross-correlation, as in PyTorch, unless `flip` is set. `workspace` caps the bytes of working memory.
    """
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    terms = {"bias": bias, "residual": residual, "scale": scale, "residual_scale": residual_scale}
    return run_call(CONV, (x, w), settings | terms | {"activation": activation}, out)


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
    """The gradient of sum(dy · conv(x, w)) with respect to an `x` of this shape: a transposed convolution."""
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    return run_call(BACKWARD_DATA, (dy, w, x_shape), settings, out)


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
    """The gradient of sum(dy · conv(x, w)) with respect to a `w` of this shape."""
    settings = Settings(stride, padding, dilation, groups, flip, algorithm, workspace)._asdict()
    return run_call(BACKWARD_FILTER, (x, dy, w_shape), settings, out)


_SETTINGS = (*Settings._fields, "x_shape", "w_shape")
CONV = register(conv, Op("conv", bind_forward, 2, _SETTINGS))
BACKWARD_DATA = register(conv_backward_data, Op("conv_backward_data", bind_backward_data, 2, _SETTINGS))
BACKWARD_FILTER = register(conv_backward_filter, Op("conv_backward_filter", bind_backward_filter, 2, _SETTINGS))
