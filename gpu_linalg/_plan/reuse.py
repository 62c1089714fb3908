"""How many calls like the present one a program has announced, which decides how soon starting CUDA pays."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._plan.call import Call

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
    for operand in call.operands:
        store = operand.device_store
        if store is not None and (store.bundled or operand.ndim > 1) and not store.bytes_to_upload(workers):
            return STEPS_OF_A_FIT
    return 1
