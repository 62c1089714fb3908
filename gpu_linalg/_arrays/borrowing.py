"""Keeping an array read-only while any resident handle borrows it."""

import ctypes
import os
import threading
from collections.abc import Callable

from gpu_linalg._operands.protocol import Array

# Re-entrant, since the collector may give an array back at any point.
_lock = threading.RLock()
_loans: dict[object, int] = {}  # each to the id of its array
_locked: set[int] = set()  # the ids of the arrays that are owed their flag

# NumPy's C interface fixes both: an array's flags follow its data, ndim, shape, strides, base and dtype.
_FLAGS_OFFSET = object.__basicsize__ + 6 * ctypes.sizeof(ctypes.c_void_p)
_WRITEABLE = 0x400


def borrow(array: Array) -> Callable[[], None]:
    """Returns the function that ends the loan."""
    loan = object()
    with _lock:
        # The loan comes first: once it stands, the end of another one cannot hand the flag back.
        _loans[loan] = id(array)
        if array.flags.writeable:
            _locked.add(id(array))
            array.flags.writeable = False
    return lambda: _give_back(loan, array)


def _give_back(loan: object, borrowed: Array) -> None:
    """`borrowed` is held until now, so that no other array can take its id."""
    with _lock:
        del _loans[loan]
        if id(borrowed) in _locked and id(borrowed) not in _loans.copy().values():
            _locked.discard(id(borrowed))
            _unlock(borrowed)


def _unlock(array: Array) -> None:
    try:
        array.flags.writeable = True
    except ValueError:
        # NumPy refuses unless the base is writeable, which that of an unpickled array or a tensor never seems to be.
        flags = ctypes.c_int.from_address(id(array) + _FLAGS_OFFSET)
        if flags.value == array.flags.num:
            flags.value |= _WRITEABLE


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
