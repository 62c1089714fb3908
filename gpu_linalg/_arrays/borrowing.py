"""Keeping an array read-only while any resident handle borrows it."""

import os
import threading

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._signals import reraise_if_from_handler

# Re-entrant, since the collector or a signal handler may begin or end a loan at any point.
_lock = threading.RLock()
# By the id of each array that is owed its flag: the array, which keeps that id taken, and the ids of its loans.
_locked: dict[int, tuple[Array, set[int]]] = {}


class Loan:
    """Beginning is a step of its own, so that whoever is interrupted in it already has a loan to end."""

    _entry: tuple[Array, set[int]] | None = None

    def begin(self, array: Array) -> None:
        with _lock:
            if entry := _locked.get(id(array)):
                self._entry = entry
            elif array.flags.writeable and _make_writeable(array):  # only what NumPy will unlock again is locked
                self._entry = entry = array, set()
                _locked[id(array)] = entry
            else:
                return
            entry[1].add(id(self))
            array.flags.writeable = False

    def end(self) -> None:
        """Safe to repeat, and finishes an attempt that was interrupted."""
        with _lock:
            if entry := self._entry:
                array, loans = entry
                loans.discard(id(self))
                if not loans:
                    _make_writeable(array)
                    if _locked.get(id(array)) is entry:
                        _locked.pop(id(array), None)
                self._entry = None


def _make_writeable(array: Array) -> bool:
    """False if NumPy refuses, as it does for memory that it cannot tell is writeable: a tensor's, or a pickle's."""
    base = array.base
    if base is None and not array.flags.owndata:
        return False
    try:
        array.flags.writeable = True
    except ValueError as error:
        reraise_if_from_handler(error)
        if not isinstance(base, np.ndarray):
            return False
        # A view is unlocked only while its base is, and that may be borrowed too.
        try:
            if not _make_writeable(base):
                return False
            array.flags.writeable = True
        finally:
            base.flags.writeable = False
    return True


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
