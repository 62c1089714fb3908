"""Checking a convolution's arguments."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, dense, dense_like, is_column_major
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.reading import as_out
from gpu_linalg._ops.products import fitting_dtype
from gpu_linalg._plan.call import Call
from gpu_linalg.nn._binding import Labels, as_dense, call_of
from gpu_linalg.nn._conv.device.algorithms import ALGORITHMS, Convolution
from gpu_linalg.nn._conv.host.tiling import HostTiling, tiling_of
from gpu_linalg.nn._conv.kernel import ConvolutionKernel
from gpu_linalg.nn._conv.window import Quantity, Window, as_shape, whole_number, window_of
from gpu_linalg.nn._epilogue import Epilogue, bind_epilogue
from gpu_linalg.nn._views import is_c_contiguous

_DEFAULT_WORKSPACE = 256_000_000


class Settings(NamedTuple):
    """As the caller gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    flip: Any = False
    algorithm: Any = "auto"
    workspace: Any = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        if unknown := [name for name in options if name not in cls._fields]:
            raise TypeError(f"a convolution has no keyword {unknown[0]!r}")
        return cls(**options)

    def window(self, function: str, x: Shape, w: Shape) -> Window:
        if not isinstance(self.algorithm, str) or self.algorithm.strip().lower() not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, not {self.algorithm!r}")
        if not isinstance(self.flip, int | np.bool_):
            raise TypeError(f"flip must be True or False, for all dimensions, not {type(self.flip).__name__}")
        return window_of(function, x, w, self.stride, self.padding, self.dilation, self.groups)

    @property
    def cap(self) -> int:
        return _DEFAULT_WORKSPACE if self.workspace is None else whole_number(self.workspace, "workspace", 0)

    def tiling(self, window: Window, dtype: np.dtype[Any], result: Quantity) -> HostTiling:
        cap = self.cap
        tiling = tiling_of(window, dtype, cap, result)
        if tiling.workspace > cap and self.workspace is not None:
            raise ValueError(f"workspace is {cap:,} bytes, and this convolution needs at least {tiling.workspace:,}")
        return tiling

    def convolution(self, result: Quantity, window: Window, dtype: np.dtype[Any], epilogue: Epilogue) -> Convolution:
        return Convolution(result, window, dtype, bool(self.flip), self.algorithm.strip().lower(), self.cap, epilogue)


def bind_forward(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    residual: Any = None,
    activation: Any = None,
    scale: Any = None,
    residual_scale: Any = None,
    out: Any = None,
    **options: Any,
) -> Call:
    inputs, filters, settings = as_dense(x, "x"), as_dense(w, "w"), Settings.of(options)
    window = settings.window("conv", inputs.shape, filters.shape)
    if residual is None and residual_scale is not None:
        raise ValueError("conv: residual_scale was given without a residual")
    x_labels, w_labels, y_labels = _labels(window)
    result = window.result_shape, y_labels
    given = {"bias": bias, "residual": residual, "scale": scale, "residual_scale": residual_scale}
    epilogue, terms, dtype = bind_epilogue((inputs, filters), result, activation, None, by_channel=True, **given)
    operands = [(inputs, x_labels), (filters, w_labels), *terms]
    return _call("conv", operands, result, settings.convolution("y", window, dtype, epilogue), settings, out)


def bind_backward_data(dy: Any, w: Any, x_shape: Any, *, out: Any = None, **options: Any) -> Call:
    op, settings = "conv_backward_data", Settings.of(options)
    gradient, filters, shape = as_dense(dy, "dy"), as_dense(w, "w"), as_shape(x_shape, "x_shape")
    window = settings.window(op, shape, filters.shape)
    _require_result_shape(op, gradient, window)
    dtype = fitting_dtype((gradient, filters))
    x_labels, w_labels, y_labels = _labels(window)
    operands = [(gradient, y_labels), (filters, w_labels)]
    convolution = settings.convolution("dx", window, dtype, Epilogue())
    return _call(op, operands, (shape, x_labels), convolution, settings, out)


def bind_backward_filter(x: Any, dy: Any, w_shape: Any, *, out: Any = None, **options: Any) -> Call:
    op, settings = "conv_backward_filter", Settings.of(options)
    inputs, gradient, shape = as_dense(x, "x"), as_dense(dy, "dy"), as_shape(w_shape, "w_shape")
    window = settings.window(op, inputs.shape, shape)
    _require_result_shape(op, gradient, window)
    dtype = fitting_dtype((inputs, gradient))
    x_labels, w_labels, y_labels = _labels(window)
    operands = [(inputs, x_labels), (gradient, y_labels)]
    convolution = settings.convolution("dw", window, dtype, Epilogue())
    call = _call(op, operands, (shape, w_labels), convolution, settings, out)
    return call._replace(geometry=call.geometry._replace(running_sum=True))


def _require_result_shape(function: str, dy: Dense, window: Window) -> None:
    if dy.shape != window.result_shape:
        raise ValueError(f"{function}: dy has shape {dy.shape}, but the convolution gives {window.result_shape}")


def _labels(window: Window) -> tuple[Labels, Labels, Labels]:
    """Of x, w and the convolution's result."""
    count = len(window.axes)
    return "ncDHW"[: 2 + count], "fgdhw"[: 2 + count], "nfZYX"[: 2 + count]


def _lands_in_c_order(operand: Dense) -> bool:
    array = operand.array
    if operand.device_store:
        return is_c_contiguous(dense(0, array.shape, is_column_major(array))) and not operand.transposed
    return operand.bare or is_c_contiguous(dense_like(0, array.shape, array, FLOAT64))


def _call(
    op: str,
    operands: list[tuple[Dense, Labels]],
    result: tuple[Shape, Labels],
    convolution: Convolution,
    settings: Settings,
    out: Any,
) -> Call:
    tiling = settings.tiling(convolution.window, convolution.dtype, convolution.result)
    window, target = convolution.window, as_out(out, result[0], convolution.dtype)
    filled = [target] if target and target.dtype == convolution.dtype else []
    convolution = convolution._replace(in_c_order=all(map(_lands_in_c_order, [operands[0][0], *filled])))
    sides = window.groups * window.batch * math.prod(window.outputs), window.depth, window.filters
    kernel = ConvolutionKernel(convolution, tiling)
    return call_of(op, operands, result, kernel, splittable="n", sides=sides, dtype=convolution.dtype, out=out)
