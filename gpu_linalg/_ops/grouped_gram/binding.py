"""The binding and the kernel of `grouped_gram`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpu_linalg._loading import load
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.design.blocks import Form
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.many import ManyGrams
from gpu_linalg._ops.design.operands import ROWS, shape_of
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import UNIT_AXIS
from gpu_linalg._plan.kernel import HostKernel


class Groups(NamedTuple):
    codes: Dense  # below `levels`, and out of the caller's reach, since the kernels use them as addresses
    levels: int


class GroupedGram(HostKernel):
    """It knows where the codes and the weights are among the operands."""

    def __init__(self, form: Form | None, codes: int, weights: int | None) -> None:
        self._form, self._codes, self._weights = form, codes, weights

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        host, codes = load("gpu_linalg._ops.grouped_gram.host"), operands[self._codes]
        weights = None if self._weights is None else operands[self._weights].reshape(-1)
        return str(host.grouped_gram(self._form, operands, codes, weights, results[0]))


def bind_grouped(x: Any, read_groups: Callable[[], Groups], weights: Any, out: Any) -> Call:
    """The groups are read last, since finding their levels takes a while."""
    grams = ManyGrams("grouped_gram", x)
    n, vector = grams.shape[0], None if weights is None else grams.read_weights(weights)
    if vector is not None and (shape := shape_of(vector)) not in ((n,), (n, 1)):
        raise ValueError(f"grouped_gram: weights of shape {shape} must have one entry for each row of x, {grams.shape}")
    codes, levels = read_groups()
    if codes.size != n:
        raise ValueError(f"grouped_gram: groups has {codes.size:,} rows, but x has shape {grams.shape}")
    codes_at = grams.add_codes(codes)
    weights_at = None if vector is None else grams.add_weights(vector, (ROWS, UNIT_AXIS)[: len(shape_of(vector))])
    kernel = GroupedGram(grams.form, codes_at, weights_at)
    advice = "Merge rare levels of groups, pass some groups at a time, or use fewer columns"
    return grams.call("grouped_xtwx", kernel, out, matrices=levels, each_row_in=1, advice=advice)
