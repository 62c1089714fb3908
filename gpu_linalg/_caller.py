"""Finds the user's line of code behind a call."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np

# `np.errstate` as a decorator, and `contextlib`, put frames of their own between two of the package's.
_NOT_THE_USERS = (
    f"{Path(__file__).parent}{os.sep}",
    np.errstate.__call__.__code__.co_filename,
    contextlib.contextmanager.__code__.co_filename,
)


def caller(level: int = 1) -> tuple[str, int, int]:
    """The file and line of the first frame outside the package, and its `stacklevel` for whoever asks.

    The search starts at `level`, since each frame that it looks at has to be made an object.
    """
    frame = sys._getframe(level)
    while frame.f_code.co_filename.startswith(_NOT_THE_USERS) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    return frame.f_code.co_filename, frame.f_lineno or 0, level
