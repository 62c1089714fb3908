"""Why a fit has no answer. These messages name columns, and never show their values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

_MOST_NAMES = 20

Labels = Sequence[Any] | None


def indefinite() -> LinAlgError:
    return LinAlgError(
        "wls: XᵀWX + S is not positive definite, so the sum has no minimum: "
        "the negative weights, or the penalty's negative part, outweigh the rest"
    )


def rank_deficient(columns: Sequence[int], labels: Labels) -> LinAlgError:
    verb = "are" if len(columns) > 1 else "is"
    return LinAlgError(
        f"wls: x is rank-deficient: {_named(columns, labels)} {verb} zero or linearly dependent on earlier columns. "
        "Drop or penalise such columns, or pass dependent='zero' to set their coefficients to zero"
    )


def out_of_range(columns: Sequence[int], labels: Labels, dtype: np.dtype[Any], *, overflow: bool) -> ValueError:
    subject, verb = ("coefficients", "flow") if len(columns) > 1 else ("coefficient", "flows")
    return ValueError(
        f"wls: the {subject} of {_named(columns, labels)} {'over' if overflow else 'under'}{verb} {dtype}. "
        "Rescale x or y" + (", or pass y as float64" if dtype == np.float32 else "")
    )


def _named(columns: Sequence[int], labels: Labels) -> str:
    names = ", ".join(repr(column if labels is None else labels[column]) for column in columns[:_MOST_NAMES])
    if len(columns) > _MOST_NAMES:
        names += f" and {len(columns) - _MOST_NAMES} more"
    return f"columns {names}" if len(columns) > 1 else f"column {names}"
