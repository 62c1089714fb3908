"""Many weight vectors on the host, in the way that costs least for their number and the width of X."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import all_finite, team
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, working_type
from gpu_linalg._operands.design.blocks import Form
from gpu_linalg._ops.batched_gram import in_turn, pairs
from gpu_linalg._ops.design.compact import matrix_of


def batched_gram(form: Form | None, operands: Sequence[Any], out: Array) -> str:
    weights = np.asarray(operands[-1])
    x, k = matrix_of(form, operands, len(weights)), len(out)
    dtype = working_type(out)
    by_turns = in_turn.cost(x, weights, dtype)
    by_pairs = pairs.cost(x, k) if dtype in BLAS_PREFIXES else math.inf
    if by_turns <= by_pairs:
        return in_turn.grams(x, weights, range(k), out, team.threads_for(by_turns))
    routine = pairs.grams(x, weights, out, team.threads_for(by_pairs))
    if all_finite(out):
        return routine
    # The product of two entries can overflow or underflow where its weight would have kept it in range.
    # And an entry that is not stored takes no part in a product, whereas an expanded zero does.
    spoilt = np.flatnonzero(~np.isfinite(out).all(axis=(1, 2))).tolist()
    return f"{routine}, {in_turn.grams(x, weights, spoilt, out, team.threads_for(by_turns * len(spoilt) / k))}"
