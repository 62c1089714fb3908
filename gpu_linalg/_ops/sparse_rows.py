"""The rows of a CSR matrix by their number of entries. Those with equally many make dense blocks, which NumPy likes."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import DType, spans
from gpu_linalg._operands.protocol import Array

# Rows are sorted by length this many at a time, so that picking their entries stays within the cache.
_SORTED_AT_ONCE = 2**16


class EqualRows(NamedTuple):
    """The rows are the last axis, so that NumPy's inner loops are long."""

    rows: Array
    columns: Array
    values: Array


def equal_rows(x: Any, within: slice, dtype: DType, most_rows: Callable[[int], int]) -> Iterator[EqualRows]:
    """Blocks of at most `most_rows(length)` rows. Empty rows are left out."""
    for start in range(within.start, within.stop, _SORTED_AT_ONCE):
        bounds = x.indptr[start : min(start + _SORTED_AT_ONCE, within.stop) + 1]
        lengths = np.diff(bounds)
        # Small integers get a radix sort.
        order = lengths.astype(np.min_scalar_type(lengths.max())).argsort(kind="stable")
        edges = np.flatnonzero(np.diff(lengths[order], prepend=0, append=0))
        for first, last in itertools.pairwise(edges.tolist()):
            length = int(lengths[order[first]])
            for part in spans(last - first, most_rows(length)):
                team.checkpoint()
                rows = order[first:last][part]
                stored = bounds[rows] + np.arange(length)[:, None]
                columns, values = x.indices[stored].astype(np.intp), x.data[stored].astype(dtype, copy=False)
                yield EqualRows(rows + start, columns, values)
