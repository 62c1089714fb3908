"""How many calls like the present one a program has announced, which decides how soon starting CUDA pays."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._plan.call import Call
from gpu_linalg.policy._facts import Work

# What Newton's method usually takes. So many times the savings of a 50 ms script still do not pay for CUDA.
STEPS_OF_A_FIT = 8
# Xβ, XᵀWX and Xᵀv.
PRODUCTS_IN_A_STEP = 3

_announced: ContextVar[int | None] = ContextVar("gpu_linalg_repeats", default=None)


@contextmanager
def each_call_counting(repeats: int | None) -> Iterator[None]:
    """For code that knows better than its operands show. None leaves it to them."""
    token = _announced.set(repeats)
    try:
        yield
    finally:
        _announced.reset(token)


def announced_repeats() -> int | None:
    return _announced.get()


def repeats_of(call: Call, workers: tuple[Worker, ...]) -> int:
    """A resident matrix announces a fit, unless it is only lent for one pass, and so is charged for its upload."""
    if (announced := _announced.get()) is not None:
        return announced
    return STEPS_OF_A_FIT if any(not store.bytes_to_upload(workers) for store in _matrices_of(call)) else 1


def rest_of_step(call: Call, work: Work) -> dict[tuple[str, int], float]:
    """What a GPU would have saved on the other products of the call's matrix. The rows tell Xβ from Xᵀv."""
    store = _keeper_of_savings(call, work)
    return {kind: saving for kind, saving in store.forgone.items() if kind != (work.op, work.rows)} if store else {}


def add_to_step(call: Call, work: Work, saving: float) -> None:
    if store := _keeper_of_savings(call, work):
        latest = [*rest_of_step(call, work).items(), ((work.op, work.rows), saving)]
        store.forgone = dict(latest[-PRODUCTS_IN_A_STEP:])


def _matrices_of(call: Call) -> list[Store]:
    return [store for each in call.operands if (store := each.device_store) and (store.bundled or each.ndim > 1)]


def _keeper_of_savings(call: Call, work: Work) -> Store | None:
    """The call's matrix or, if that is a temporary such as a weighted X, the one that it was computed from."""
    if work.repeats == 1 or not (matrices := _matrices_of(call)):
        return None
    largest = max(matrices, key=lambda store: (store.bundled, store.array.size))
    return ((largest.source() if largest.source else None) or largest).members[0]
