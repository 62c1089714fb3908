"""Refusing what glum's own checks would fit without a word: masked entries, dates and durations."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_into_dataframe

from gpu_linalg._operands.containers import in_memory
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.entries import numeric_type

_LEFT_TO_GLUM = frozenset({type(None), bool, int, float, str, list, tuple})


def refuse_hidden_faults(value: Any, name: str) -> None:
    """Frames, categories and numbers written as text mean something to glum, so they pass."""
    if isinstance(value, list | tuple):
        if not set(map(type, value)) <= _LEFT_TO_GLUM:
            for row in value:
                refuse_hidden_faults(row, name)
        return
    if type(value) in _LEFT_TO_GLUM or is_into_dataframe(value) or hasattr(value, "toarray"):
        return
    array = np.asanyarray(in_memory(value, name))
    if array.dtype.kind not in "US" and not (array.dtype.kind == "O" and str in map(type, array.flat)):
        numeric_type(array, name)


def refuse_designs(X: Any) -> None:
    if isinstance(X, Blocks):
        raise TypeError("X is a Design, which glum cannot read; pass the table or the tabmat matrix itself")
