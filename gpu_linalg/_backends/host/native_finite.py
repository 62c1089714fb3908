"""Looking for NaN and infinity by the loop in `native_finite.c`, on the native team."""

import ctypes
from ctypes import c_bool, c_uint64, c_void_p

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import Array, address

_WORD_BYTES = 8
_EXPONENTS = {np.dtype(np.float64): 0x7FF0_0000_0000_0000, np.dtype(np.float32): 0x7F80_0000_7F80_0000}


class _Search(ctypes.Structure):
    """`struct search`."""

    _fields_ = (("words", c_void_p), ("exponents", c_uint64), ("found", c_bool))


def suits(array: Array) -> bool:
    return array.dtype in _EXPONENTS and array.flags.forc and native.library() is not None


def all_finite(array: Array) -> bool:
    flat, words = np.asarray(array).ravel("K"), array.nbytes // _WORD_BYTES
    search = _Search(address(flat), _EXPONENTS[array.dtype])
    native.run("find_nonfinite", search, native.cut_for_team(words, team.ENTRY_COST // 2))
    return not search.found and bool(np.isfinite(flat[-1]))  # which may be half a word
