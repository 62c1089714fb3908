"""Xβ and Xᵀv of a small design, a block at a time: planning tables would take longer than this does.

Each returns False if it cannot give the result. That includes one that is not finite, since here a zero that is not
stored does multiply a NaN.
"""

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from gpu_linalg._operands.design.blocks import Block, Term
from gpu_linalg._operands.protocol import Array

MOST_ROWS = 8192
_MOST_COLUMNS = 32


def product(blocks: Sequence[Block[Array]], b: Array, out: Array) -> bool:
    if b.shape[1] > 1 or not _are_simple(blocks, len(out)):
        return False
    coefficients, total, stop = np.asarray(b[:, 0], np.float64), np.zeros(len(out)), 0
    for term in blocks:
        start, stop = stop, stop + term.width
        own = coefficients[start:stop]
        if not term.margins:
            total += own if term.numbers is None else term.numbers @ own
            continue
        codes, levels, width, basis = term.margins[0]
        if basis is not None:
            own = basis @ own
        elif levels > width:
            own = np.concatenate([np.zeros(levels - width), own])
        total += own.take(codes) if term.numbers is None else own.take(codes) * term.numbers[:, 0]
    out[:, 0] = total
    return math.isfinite(total.sum())


def cross(left: Sequence[Block[Array]], right: Sequence[Block[Array]], weights: Array | None, out: Array) -> bool:
    y = right[0]
    if out.shape[1] > 1 or not isinstance(y, Term) or y.margins or y.numbers is None:
        return False
    if not _are_simple(left, len(y.numbers)):
        return False
    v, sums = np.asarray(y.numbers[:, 0], np.float64), []
    v = v if weights is None else np.multiply(v, weights, dtype=np.float64, casting="unsafe")
    for term in left:
        if not term.margins:
            sums.append(v.sum(keepdims=True) if term.numbers is None else v @ term.numbers)
            continue
        codes, levels, width, basis = term.margins[0]
        by_level = np.bincount(codes, v if term.numbers is None else v * term.numbers[:, 0], levels)
        sums.append(by_level[levels - width :] if basis is None else by_level @ basis)
    np.concatenate(sums, out=out[:, 0])
    return math.isfinite(out.sum())


def _are_simple(blocks: Sequence[Block[Array]], rows: int) -> TypeGuard[Sequence[Term[Array]]]:
    return rows <= MOST_ROWS and all(
        isinstance(block, Term)
        and len(block.margins) <= 1
        and block.columns <= (1 if block.margins else _MOST_COLUMNS)
        and (block.numbers is None or block.numbers.itemsize <= 8)
        for block in blocks
    )
