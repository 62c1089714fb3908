"""The calls that a calibration times, and their operands."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg import cho_solve, cholesky, crossprod, gram, matmul, nn, quadratic_diag, solve_triangular
from gpu_linalg._cli.arguments import Function, arguments_of, array_shapes, bind_call, is_offsets
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._plan.call import Call
from gpu_linalg.policy import get_policy
from gpu_linalg.policy._cost import LOWER_PRECISIONS

_PERIOD = 1_000_003  # a prime, so that no matrix repeats its rows


class Probe(NamedTuple):
    """One kind of call, at any size."""

    name: str
    function: Function
    shapes: Callable[[int], tuple[Shape, ...]]  # of the operands, the largest of which has about this many entries
    order: Literal["C", "F"] = "C"  # of the first operand
    dominant_diagonal: bool = False  # whether the first operand needs one, to be solved with or factorised
    dtype: str = "float64"
    options: tuple[tuple[str, Any], ...] = ()  # keywords, as pairs so that a probe can be a key

    def bind(self, entries: int) -> Call:
        return bind_call(self.function, self.shapes(entries), self.dtype, dict(self.options))

    def on(self, operands: Sequence[Any], entries: int) -> Callable[[], Any]:
        """The call, ready to be timed."""
        arguments = arguments_of(self.function, operands, self.shapes(entries))
        return functools.partial(self.function, *arguments, **dict(self.options))


def rows(entries: int, each: int) -> int:
    return max(2, entries // each)


def side(entries: float) -> int:
    """Even, since each alignment of the rows takes a kernel of its own to compile."""
    return max(2, math.isqrt(int(entries)) // 2 * 2)


def _weighted(entries: int, *widths: int) -> tuple[Shape, ...]:
    n = rows(entries, widths[0])
    return (*[(n, width) for width in widths], (n,))


def layer(name: str, inputs: int, outputs: int, activation: str, dtype: str = "float64") -> Probe:
    def shapes(entries: int) -> tuple[Shape, ...]:
        return (rows(entries, inputs + outputs), inputs), (inputs, outputs), (outputs,)

    return Probe(name, nn.linear, shapes, dtype=dtype, options=(("activation", activation),))


def gathered(name: str, height: int, depth: int) -> Probe:
    """`height` filters of `depth` lags, over a series."""

    def shapes(entries: int) -> tuple[Shape, ...]:
        n = rows(entries, height + depth // 8)
        return (height, depth), (depth + n,), (depth,), (n,)

    return Probe(name, nn.gather_matmul, shapes)


def convolution(name: str, function: Function, w: Shape, *, groups: int = 1, dtype: str = "float64") -> Probe:
    """With filters of this shape, on a batch of square images or of series. Both grow with the size."""

    def shapes(entries: int) -> tuple[Shape, ...]:
        # Patches multiply the work, so the arrays are smaller than other probes'.
        positions = rows(entries, 2 * (w[0] + w[1] * groups))
        batch = max(1, round(positions**0.25 / 2))
        sides = (max(2, round((positions / batch) ** (1 / len(w[2:])))),) * len(w[2:])
        x, y = (batch, w[1] * groups, *sides), (batch, w[0], *sides)
        return (x, w) if function is nn.conv else (y, w, x) if function is nn.conv_backward_data else (x, y, w)

    return Probe(name, function, shapes, dtype=dtype, options=(("padding", "same"), ("groups", groups)))


_SQUARE = Probe("square", matmul, lambda e: ((side(e / 3),) * 2,) * 2)
_TALL = Probe("tall by 128 x 32", matmul, lambda e: ((rows(e, 128), 128), (128, 32)))
CORE_PROBES = (
    _SQUARE,
    Probe("tall by 8 x 8", matmul, lambda e: ((rows(e, 8), 8), (8, 8))),
    Probe("tall by 96 x 2", matmul, lambda e: ((rows(e, 96), 96), (96, 2))),
    _TALL,
    Probe("long inner side", matmul, lambda e: ((96, rows(e, 192)), (rows(e, 192), 96)), "F"),
    Probe("short inner side", matmul, lambda e: ((side(e), 48), (48, side(e)))),
    Probe("square", matmul, lambda e: ((side(e),) * 2, (side(e),))),
    Probe("32 columns", matmul, lambda e: ((rows(e, 32), 32), (32,))),
    Probe("transposed, 128 columns", matmul, lambda e: ((128, rows(e, 128)), (rows(e, 128),)), "F"),
    Probe("4 x 4", matmul, lambda e: ((rows(e, 32), 4, 4),) * 2),
    Probe("24 x 24", matmul, lambda e: ((rows(e, 2 * 24**2), 24, 24),) * 2),
    Probe("8 large matrices", matmul, lambda e: ((8, side(e / 16), side(e / 16)),) * 2),
    Probe("16 columns", gram, lambda e: _weighted(e, 16)),
    Probe("128 columns", gram, lambda e: _weighted(e, 128)),
    Probe("16 rows for each column", gram, lambda e: _weighted(e, side(e / 16))),
    Probe("64 columns by a vector", crossprod, lambda e: ((rows(e, 64), 64), (rows(e, 64),), (rows(e, 64),))),
    Probe("48 by 8 columns", crossprod, lambda e: _weighted(e, 48, 8)),
    Probe("32 rows for each column", crossprod, lambda e: _weighted(e // 2, side(e / 64), side(e / 64))),
    Probe("square", solve_triangular, lambda e: ((side(e / 3),) * 2,) * 2, dominant_diagonal=True),
    Probe("one side", solve_triangular, lambda e: ((side(e / 2),) * 2, (side(e / 2),)), dominant_diagonal=True),
    Probe("64 unknowns", solve_triangular, lambda e: ((64, 64), (64, rows(e, 128))), dominant_diagonal=True),
    Probe(
        "stack of 16 x 16",
        solve_triangular,
        lambda e: ((rows(e, 1024), 16, 16), (rows(e, 1024), 16, 4)),
        dominant_diagonal=True,
    ),
    Probe("square", cholesky, lambda e: ((side(e / 3),) * 2,), dominant_diagonal=True),
    Probe("stack of 12 x 12", cholesky, lambda e: ((rows(e, 576), 12, 12),), dominant_diagonal=True),
    Probe("stack of 96 x 96", cholesky, lambda e: ((rows(e, 4 * 96**2), 96, 96),), dominant_diagonal=True),
    Probe("square", cho_solve, lambda e: ((side(e / 5),) * 2,) * 2, dominant_diagonal=True),
    Probe("one side", cho_solve, lambda e: ((side(e / 2),) * 2, (side(e / 2),)), dominant_diagonal=True),
    Probe("64 unknowns", cho_solve, lambda e: ((64, 64), (64, rows(e, 192))), dominant_diagonal=True),
    Probe("16 columns", quadratic_diag, lambda e: ((rows(e, 16), 16), (16, 16))),
    Probe("192 columns", quadratic_diag, lambda e: ((rows(e, 192), 192), (192, 192))),
)
_LAYER_PROBES = (
    layer("256 to 256", 256, 256, "relu"),
    layer("32 to 16", 32, 16, "relu"),
    gathered("64 by 256 lags", 64, 256),
    gathered("4 by 32 lags", 4, 32),
    *(
        convolution(name, function, w)
        for function in (nn.conv, nn.conv_backward_data, nn.conv_backward_filter)
        for name, w in (("3 x 3, 64 to 64", (64, 64, 3, 3)), ("5 x 5, 3 to 8", (8, 3, 5, 5)))
    ),
)
# Arithmetic rules the first and bytes the second, which tells a type's factors from its conversions.
_TYPED_PROBES = tuple(
    probe._replace(name=f"{probe.name}, {dtype}", dtype=dtype)
    for dtype in LOWER_PRECISIONS
    for probe in (_SQUARE, _TALL)
)
FURTHER_PROBES = (*_TYPED_PROBES, *_LAYER_PROBES)
PROBES = (*CORE_PROBES, *FURTHER_PROBES)


def probe_of_each_op() -> dict[str, Probe]:
    """In float64."""
    firsts: dict[str, Probe] = {}
    for probe in (*CORE_PROBES, *_LAYER_PROBES):
        firsts.setdefault(probe.bind(1).op, probe)
    return firsts


def runnable(probes: Sequence[Probe]) -> list[Probe]:
    """Those whose library the GPUs have. CUDA has started."""
    devices = [worker.gpu.device for worker in current_fleet().select(get_policy()).workers]
    return [
        p for p in probes if not (library := p.bind(1).kernel.library) or not any(d.lacks(library) for d in devices)
    ]


def footprint(call: Call) -> int:
    """The bytes of a call's operands and result."""
    result = math.prod(call.geometry.result_shape) * call.dtype.itemsize
    return result + sum(operand.nbytes for operand in call.operands)


class Operands:
    """Positive random arrays, cut from one buffer: making each anew would take longer than the calls."""

    def __init__(self) -> None:
        self._period = self._values = np.random.default_rng(0).uniform(0.1, 1.0, _PERIOD)

    def of(self, probe: Probe, entries: int) -> list[Array]:
        shapes = array_shapes(probe.function, probe.shapes(entries))
        sizes = [math.prod(shape) for shape in shapes]
        if sum(sizes) > self._values.size or self._values.dtype != probe.dtype:
            self._values = self._period.astype(probe.dtype)  # frees the old buffer first
            self._values = np.tile(self._values, math.ceil(1.25 * sum(sizes) / _PERIOD))
        pieces = np.split(self._values[: sum(sizes)], np.cumsum(sizes)[:-1])
        arrays = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        if probe.order == "F":
            *stack, height, width = shapes[0]
            arrays[0] = pieces[0].reshape(*stack, width, height).mT
        if probe.dominant_diagonal:
            arrays[0] = arrays[0].copy(order="K")
            diagonal = np.arange(shapes[0][-1])
            arrays[0][..., diagonal, diagonal] += len(diagonal)
        return [np.arange(len(each)) if is_offsets(probe.function, at) else each for at, each in enumerate(arrays)]
