"""How a model tells of its fit: to the log if it was left to the parent class, and to `run` in any case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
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
_UNHEARD = nullcontext()


def own_fit(model: str, shape: Shape) -> AbstractContextManager[None]:
    """Around the whole fit of one of our models, even if its parent does some or all. Its steps leave the records."""
    return _told_to_listeners(model, shape) if listeners and not _inside.get() else _UNHEARD


@contextmanager
def _told_to_listeners(model: str, shape: Shape) -> Iterator[None]:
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


class LeftToParent:
    """Around the parent's own fit. `why` ends a sentence after "since", and never quotes data.

    The smallest fits pay for this, and a generator would cost them more than a class does.
    """

    def __init__(self, model: str, shape: Shape, why: str) -> None:
        self._fit = model, shape, why

    def __enter__(self) -> None:
        self._began = perf_counter()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        elapsed, policy, fleet = perf_counter() - self._began, get_policy(), current_fleet()
        name = error.__name__ if error else None  # another package's message may quote data
        settings = policy.mode, policy.deterministic, policy.log
        _emitter(*self._fit, name, *settings, fleet.simulated, fleet.started).emit(elapsed)


@lru_cache(maxsize=256)
def _emitter(
    model: str,
    shape: Shape,
    why: str,
    error: str | None,
    mode: str,
    deterministic: bool,
    log: str,
    simulated: bool,
    cuda_started: bool,
) -> Emitter:
    record = Record(
        op="fit",
        shape=(shape,),
        dtype="",
        route="cpu",
        reason="unsupported_option",
        simulated=simulated,
        error=error,
        kernel=f"the original {model}, since {why}",
        mode=mode,
        deterministic=deterministic,
        cuda_started=cuda_started,
    )
    return Emitter(record, log)
