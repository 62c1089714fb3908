"""Asking where a call would run, and running it only if that is the GPU."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from gpu_linalg._fit.wls import WLS, wls, wls_if_gpu
from gpu_linalg._ops.cho_solve import CHO_SOLVE, cho_solve
from gpu_linalg._ops.cholesky import CHOLESKY, as_pair, cho_factor, cholesky
from gpu_linalg._ops.cross import CROSSPROD, GRAM, crossprod, gram
from gpu_linalg._ops.matmul import MATMUL, matmul
from gpu_linalg._ops.quadratic_diag import QUADRATIC_DIAG, quadratic_diag
from gpu_linalg._ops.solve_triangular import SOLVE_TRIANGULAR, solve_triangular
from gpu_linalg._plan.call import Call, Operand
from gpu_linalg._plan.router import route
from gpu_linalg._run.path import Operation, foresee, run
from gpu_linalg.diagnostics import Record
from gpu_linalg.policy import get_policy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# `gpu_linalg.nn` adds its own when it is imported.
OPERATIONS: dict[Callable[..., Any], Operation] = {
    matmul: MATMUL,
    gram: GRAM,
    crossprod: CROSSPROD,
    solve_triangular: SOLVE_TRIANGULAR,
    cholesky: CHOLESKY,
    cho_factor: CHOLESKY,
    cho_solve: CHO_SOLVE,
    quadratic_diag: QUADRATIC_DIAG,
    wls: WLS,
}


def try_gpu(
    function: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result | None:
    """The operation's result if the policy takes the GPU; otherwise None, with no work done."""
    if cast(object, function) is wls:
        return cast(Callable[..., Result | None], wls_if_gpu)(*args, **kwargs)
    result = run(_operation_of(function), args, kwargs, only_gpu=True).result
    if result is not None and cast(object, function) is cho_factor:
        result = as_pair(result, *args, **kwargs)
    return cast(Result | None, result)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Record:
    """The decision for a call, without running or logging it. A tuple of ints stands for a float64 array of that shape.

    It starts CUDA if the call itself would, since only then is it known whether there is a GPU.
    """
    call, policy = bind_shapes(function, *args, **kwargs), get_policy()
    return foresee(call, policy, route(call, policy))


def bind_shapes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
    operation = _operation_of(function)
    named = {name: value if name in operation.settings else _stand_in(value) for name, value in kwargs.items()}
    return operation.bind(*map(_stand_in, args[: operation.operands]), *args[operation.operands :], **named)


def _operation_of(function: Callable[..., Any]) -> Operation:
    if isinstance(own := getattr(function, "_operation", None), Operation):  # a layer, which brings its weights
        return own
    for known, operation in OPERATIONS.items():
        if function is known:
            return operation
    names = ", ".join(known.__name__ for known in OPERATIONS)
    raise TypeError(f"expected one of gpu_linalg's functions ({names}), not {function!r}")


def _stand_in(value: Any) -> Any:
    if type(value) is tuple and len(value) == 2 and type(value[0]) is tuple and isinstance(value[1], int | np.bool_):
        return _stand_in(value[0]), value[1]  # the pair that cho_solve takes
    if type(value) is not tuple or not all(isinstance(size, int | np.integer) for size in value):
        return value
    return bare_operand(value)


def bare_operand(shape: tuple[int, ...], dtype: Any = np.float64) -> Operand:
    """An operand that takes no memory."""
    try:
        return Operand(np.broadcast_to(np.zeros((), dtype), shape), bare=True)
    except ValueError:
        raise ValueError(f"no array can have the shape {shape}") from None
