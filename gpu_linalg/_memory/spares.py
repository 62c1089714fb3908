"""The pool of temporaries: stores whose last handle has gone, kept whole for the next result of their kind.

A store comes back with its host array and its shards in place. Its workers run their commands in order, so nobody has
to wait for the device, and a loop's calls find the addresses that they were recorded with.
"""

import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from gpu_linalg._memory.layout import RowLayout

_MOST_SPARES = 64
# Smaller ones cannot add up to the limit below, so they come back with no Python code, in which Ctrl-C would be lost.
_LARGE_BYTES = 16 << 20
_MOST_BYTES = _MOST_SPARES * _LARGE_BYTES
# A loop over arrays that are too large for that limit may keep this many.
_MOST_HUGE = 4


class Ticket(weakref.ref[Any]):
    """Kept by the handle that it refers to. When that goes, it takes the handle's store to the pool."""

    __slots__ = ("store",)
    store: Any


_SPARES: deque[Ticket] = deque(maxlen=_MOST_SPARES)


def ticket_for(handle: object, store: Any) -> Ticket:
    ticket = Ticket(handle, _SPARES.append if store.array.nbytes <= _LARGE_BYTES else _return_large)
    ticket.store = store
    return ticket


def take(kind: Hashable, layout: RowLayout) -> Any:
    """The latest store of this kind and layout, or None."""
    for ticket in reversed(tuple(_SPARES)):
        store = ticket.store
        if store.kind == kind and store.layout == layout and store.reusable:
            try:
                _SPARES.remove(ticket)
            except ValueError:  # another thread has taken it
                continue
            return store
    return None


def stores() -> list[Any]:
    return [ticket.store for ticket in tuple(_SPARES)]


def drain() -> bool:
    """Give all their memory back. Returns whether the cards had any of it."""
    placed = any(store.shards for store in stores())
    _keep_at_most(-1)
    return placed


def trim() -> None:
    """Once a fit's own arrays have gone, its largest temporaries need not stay."""
    _keep_at_most(_MOST_BYTES)


def _return_large(ticket: Ticket) -> None:
    if ticket.store.reusable:
        _SPARES.append(ticket)
        _keep_at_most(max(_MOST_BYTES, _MOST_HUGE * max([store.array.nbytes for store in stores()], default=0)))


def _keep_at_most(nbytes: int) -> None:
    with suppress(IndexError):
        while sum([store.array.nbytes for store in stores()]) > nbytes:
            _SPARES.popleft().store.close()
