"""A design's products on the host."""

from collections.abc import Iterator, Sequence

from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import spans
from gpu_linalg._operands.design.blocks import Block, SparseRows
from gpu_linalg._operands.design.expanding import expanded
from gpu_linalg._operands.protocol import Array

Blocks = Sequence[Block[Array]]


def product(blocks: Blocks, b: Array, out: Array) -> None:
    for rows in _pieces(blocks):
        out[rows] = _dense(blocks, rows) @ b


def cross(left: Blocks, right: Blocks, weights: Array | None, out: Array) -> None:
    out[...] = 0
    for rows in _pieces([*left, *right]):
        out += _dense(left, rows).T @ (_dense(right, rows) * (1 if weights is None else weights[rows, None]))


def gram(blocks: Blocks, weights: Array | None, out: Array) -> None:
    cross(blocks, blocks, weights, out)
    mirror(out)


def row_forms(blocks: Blocks, a: Array, out: Array) -> None:
    for rows in _pieces(blocks):
        x = _dense(blocks, rows)
        out[rows] = (x @ a * x).sum(axis=1)


def _pieces(blocks: Blocks) -> Iterator[slice]:
    lengths = []
    for block in blocks:
        block.with_parts(lambda part, along: along == "rows" and lengths.append(len(part)))
    yield from spans(lengths[0], 2**20 // sum([block.width for block in blocks]))


def _dense(blocks: Blocks, rows: slice) -> Array:
    cut = []
    for block in blocks:
        entries = slice(None)
        if isinstance(block, SparseRows):
            entries = slice(block.starts[rows.start] - block.starts[0], block.stops[rows.stop - 1] - block.starts[0])
        ranges = {"rows": rows, "entries": entries, "levels": slice(None)}
        cut.append(block.with_parts(lambda part, along, ranges=ranges: part[ranges[along]]))
    return expanded(cut, rows.stop - rows.start)
