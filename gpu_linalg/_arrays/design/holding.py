"""Making a design's parts resident."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpu_linalg._arrays.borrowing import Loan
from gpu_linalg._arrays.design.pieces import frozen
from gpu_linalg._arrays.residency import workers_for
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._arrays.transfer_events import Upload
from gpu_linalg._memory.placement import place
from gpu_linalg._memory.ragged_store import RaggedStore
from gpu_linalg._memory.replicas import ReplicatedStore
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.design.blocks import Block, SparseRows, Term, put_together, taken_apart
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross import CROSSPROD, GRAM
from gpu_linalg._ops.design.operands import type_on_devices
from gpu_linalg._plan.call import Call
from gpu_linalg.policy import get_policy

# Nobody forms XᵀX of a much wider design, so a product with a vector is what has to pay.
_WIDEST_GRAM = 4096


def held_blocks(
    kind: type[Resident], rows: int, blocks: Sequence[Block[Array]], copy: bool, lend: bool = True
) -> list[Block[Resident]]:
    """Still on the host. Parts along the rows are of this `kind`, and the others are plain.

    Without `lend` the caller's arrays keep their flags, which suits a hold that ends with the call that made it.
    """
    form, arrays, alongs = taken_apart(blocks)
    if "rows" not in alongs:  # an intercept alone, whose results need some rows to lie beside
        form, arrays, alongs = taken_apart([Term((), np.broadcast_to(np.uint8(1), (rows, 1))) for _ in blocks])
    starts = {at: each.starts for each in form if isinstance(each, SparseRows) for at in (each.columns, each.values)}
    stores: list[Store] = []
    with ExitStack() as undo:
        for position, (given, along) in enumerate(zip(arrays, alongs, strict=True)):
            array, loan = frozen(given.copy(order="K") if copy else given.view()), Loan()
            undo.callback(loan.end)
            if lend and (owner := _owner_of(array)) is not array:
                loan.begin(owner)
            settings: dict[str, Any] = {"owned": False, "dtype": type_on_devices(Dense(array)), "on_close": loan.end}
            if along == "entries":
                stores.append(RaggedStore(array, stores[starts[position]], **settings))
            else:
                stores.append((ReplicatedStore if along == "levels" else Store)(array, **settings))
        if rows:
            Store.bundle([store for store in stores if not store.replicated])
        parts = [(kind if along == "rows" else Resident)(store) for store, along in zip(stores, alongs, strict=True)]
        undo.pop_all()
    return put_together(form, parts)


def send_up(design: Any, upload: Upload) -> None:
    """Upload a held design now if a product would go to the GPU; if not, a call that does will."""
    policy, tally = get_policy(), Tally()
    if policy.mode == "cpu" or 0 in design.shape:
        return
    first = design._parts[design._alongs.index("rows")]
    stores = [part._store for part in design._parts]
    if workers := workers_for(first, _product_with(design.T if design._transposed else design), policy):
        # Every stripe needs the bases, so they get their room first.
        for store in [*[store for store in stores if store.replicated], first._store]:
            place(store, workers, policy, tally)
        for store in stores:
            store.upload(workers, tally)
    upload.report(design, tally.bytes_in)


def _product_with(design: Any) -> Call:
    rows, width = design.shape
    return GRAM.bind(design) if width <= _WIDEST_GRAM else CROSSPROD.bind(design, np.broadcast_to(0.0, rows))


def _owner_of(view: Array) -> Array:
    """The last array in its chain of bases, which `as_strided` interrupts with an object of its own."""
    owner, link = view, view.base
    while link is not None:
        owner = link if isinstance(link, np.ndarray) else owner
        link = getattr(link, "base", None)
    return owner
