"""How a model tells of its fit: to the log if it was left to the parent class, and to `run` in any case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import NamedTuple

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._operands.protocol import Shape
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._history import capture
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.policy import get_policy


class Fit(NamedTuple):
    model: str
    shape: Shape
    elapsed: float
    steps: Sequence[Record]
    error: str | None  # the name of its type


# Each is called on the thread of a fit that has just ended. A fit inside another is part of that one.
listeners: list[Callable[[Fit], None]] = []
_inside: ContextVar[bool] = ContextVar("gpu_linalg_inside_a_fit", default=False)


@contextmanager
def own_fit(model: str, shape: Shape) -> Iterator[None]:
    """Around the whole fit of one of our models, even if its parent does some or all. Its steps leave the records."""
    if not listeners or _inside.get():
        yield
        return
    began, error, token = perf_counter(), None, _inside.set(True)
    steps: list[Record] = []
    try:
        with capture() as steps:
            yield
    except BaseException as failure:
        error = type(failure).__name__
        raise
    finally:
        _inside.reset(token)
        for listener in listeners:
            listener(Fit(model, shape, perf_counter() - began, steps, error))


@contextmanager
def left_to_parent(model: str, shape: Shape, why: str) -> Iterator[None]:
    """Around the parent's own fit. `why` ends a sentence after "since", and never quotes data."""
    began, error = perf_counter(), None
    try:
        yield
    except BaseException as failure:
        error = type(failure).__name__  # another package's message may quote data
        raise
    finally:
        _record(shape, f"the original {model}, since {why}", error, perf_counter() - began)


def _record(shape: Shape, kernel: str, error: str | None, elapsed: float) -> None:
    policy, fleet = get_policy(), current_fleet()
    record = Record(
        op="fit",
        shape=(shape,),
        dtype="",
        route="cpu",
        reason="unsupported_option",
        simulated=fleet.simulated,
        error=error,
        kernel=kernel,
        mode=policy.mode,
        deterministic=policy.deterministic,
        cuda_started=fleet.started,
    )
    Emitter(record, policy.log).emit(elapsed)
