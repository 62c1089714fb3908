"""A design's blocks, each with its names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._arrays.design.naming import Naming, named
from gpu_linalg._operands.design.blocks import Block, Margin, Term
from gpu_linalg._operands.protocol import Array


class Piece(NamedTuple):
    block: Block[Any]
    title: str  # of the whole block, for errors
    naming: Naming


INTERCEPT = Piece(Term(), "intercept", named("intercept"))


def indicators(codes: Array, levels: Array, variable: str, drop_first: bool) -> Piece:
    kept = levels[1:] if drop_first else levels
    return Piece(Term((Margin(codes, len(levels), len(kept)),)), variable, ((variable, kept),))


def numbers(matrix: Array, labels: Sequence[Any] = ()) -> Piece:
    return columns_piece(Term((), matrix, matrix.shape[1]), labels, "dense columns")


def columns_piece(block: Block[Any], labels: Sequence[Any], otherwise: str) -> Piece:
    """A label for each column, which may be None, or no labels."""
    names = [None if label is None else str(label) for label in labels]
    if not (given := [name for name in names if name is not None]):
        return Piece(block, otherwise, block.width)
    return Piece(block, given[0] if len(given) == 1 else f"{given[0]} to {given[-1]}", named(*names))


def code_type(levels: int) -> np.dtype[Any]:
    return np.min_scalar_type(max(levels - 1, 0))


def frozen(array: Array) -> Array:
    """For an array that is the design's own. A code that changed could make a kernel write outside its table."""
    array.flags.writeable = False
    return array
