"""Probes whose first operand is a design: some numbers, factors of several sizes, and a smooth."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gpu_linalg as gl
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.design.pieces import columns_piece
from gpu_linalg._operands.dense import bare_operand
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import OPS, Probe, rows

_NUMBERS = 4
_FACTOR_LEVELS = (3, 7, 12, 40, 200)
_BASIS = np.cos(np.outer(np.linspace(0, 1, 64), np.arange(8))) + 1
_WIDTH = _NUMBERS + sum(_FACTOR_LEVELS) + _BASIS.shape[1]
_ENTRIES_IN_A_ROW = 8
_PERIOD = 100_003


class DesignProbe(Probe):
    """Its first shape is that of the design's numbers."""

    def bind(self, entries: int) -> Call:
        numbers, *others = map(bare_operand, self.shapes(entries))
        design = _design(numbers.array, lambda _: np.broadcast_to(np.uint8(0), len(numbers.array)))
        return OPS[self.function].bind(design, *others)


def design_around(numbers: Array) -> Design:
    return _design(numbers, lambda levels: np.resize(_skewed_codes(levels), len(numbers)))


def _design(numbers: Array, codes: Callable[[int], Array]) -> Design:
    margins = [Margin(codes(levels), levels, levels) for levels in _FACTOR_LEVELS]
    margins.append(Margin(codes(len(_BASIS)), len(_BASIS), _BASIS.shape[1], _BASIS))
    blocks: Sequence[Term[Any]] = [Term((), numbers, _NUMBERS), *[Term((margin,)) for margin in margins]]
    return Design(len(numbers), [columns_piece(block, (), "probe") for block in blocks])


@functools.cache
def _skewed_codes(levels: int) -> Array:
    return (levels * np.random.default_rng(levels).random(_PERIOD) ** 2).astype(np.uint8)


def _probe(function: Callable[..., Any], other: Callable[[int], tuple[int, ...]]) -> DesignProbe:
    def shapes(entries: int) -> tuple[tuple[int, ...], ...]:
        n = rows(entries, _ENTRIES_IN_A_ROW)
        return (n, _NUMBERS), other(n)

    return DesignProbe("design", function, shapes, "F", secondary=True)


DESIGN_PROBES = (
    _probe(gl.gram, lambda n: (n,)),
    _probe(gl.matmul, lambda _: (_WIDTH,)),
    _probe(gl.crossprod, lambda n: (n,)),
)
