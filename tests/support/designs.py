"""Random designs, mixed from every kind of block, and their dense forms."""

import numpy as np
from scipy import sparse

from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.design.pieces import columns_piece
from gpu_linalg._operands.design.blocks import Margin, SparseRows, Term
from gpu_linalg._operands.design.expanding import expanded

KINDS = (
    "intercept",
    "dense",
    "integers",
    "factor",
    "factor by",
    "smooth",
    "smooth by",
    "factor × factor",
    "factor × smooth",
    "smooth × factor",
    "smooth × smooth",
    "smooth × smooth by",
    "sparse",
)
SPREADS = ("even", "skewed", "sorted", "dominant")


def random_codes(random, rows, levels, spread=None):
    spread = spread or random.choice(SPREADS)
    codes = (levels * random.random(rows) ** (2 if spread == "skewed" else 1)).astype(np.min_scalar_type(levels - 1))
    if spread == "dominant":
        codes[random.random(rows) < 0.9] = levels // 2
    return np.sort(codes) if spread == "sorted" else codes


def random_margin(random, rows, kind, most_levels):
    levels = int(random.integers(1, most_levels + 1))
    codes = random_codes(random, rows, levels)
    if kind == "factor":
        return Margin(codes, levels, levels - int(levels > 1 and random.random() < 0.5))
    width = int(random.integers(1, 6))
    return Margin(codes, levels, width, random.standard_normal((levels, width)))


def random_block(random, rows, kind, most_levels=12):
    """One of `KINDS`."""
    columns = int(random.integers(1, 5))
    if kind == "intercept":
        return Term()
    if kind == "dense":
        numbers = random.standard_normal((rows, columns)).astype(random.choice(["float64", "float64", "float32"]))
        return Term((), np.asarray(numbers, order=random.choice(["C", "F"])), columns)
    if kind == "integers":
        return Term((), random.integers(-3, 4, (rows, columns)).astype(random.choice(["i1", "i8", "?"])), columns)
    if kind == "sparse":
        shape = rows, 3 * columns
        return sparse_block(random.standard_normal(shape) * (random.random(shape) < random.choice([0.05, 0.4])))
    names = kind.removesuffix(" by").split(" × ")
    most = most_levels if len(names) == 1 else min(most_levels, 20)
    margins = tuple(random_margin(random, rows, name, most) for name in names)
    return Term(margins, random.standard_normal((rows, 1)) if kind.endswith(" by") else None)


def sparse_block(values):
    rows = sparse.csr_array(values)
    return SparseRows(rows.indptr[:-1], rows.indptr[1:], rows.indices, rows.data, rows.shape[1])


def design_of(rows, blocks):
    return Design(rows, [columns_piece(block, (), f"block {index}") for index, block in enumerate(blocks)])


def random_design(random, rows, kinds=None, most_levels=12):
    """A design and its dense form. By default it has up to six blocks of any kinds."""
    kinds = random.choice(KINDS, random.integers(1, 7)) if kinds is None else kinds
    blocks = [random_block(random, rows, str(kind), most_levels) for kind in kinds]
    return design_of(rows, blocks), expanded(blocks, rows)


def assert_close(result, expected, size):
    """`size` is the same product of the operands' magnitudes."""
    assert (result.shape, result.dtype) == (expected.shape, np.float64)
    np.testing.assert_array_less(np.abs(result - expected), 1e-12 * size + 1e-300)
