"""How a model tells of its fit: to the log if it was left to the parent class, and to `run` in any case."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._operands.protocol import Shape
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.policy import get_policy


@contextmanager
def own_fit(model: str, shape: Shape) -> Iterator[None]:
    """Around a fit that the library does. Its steps leave their own records."""
    yield


@contextmanager
def left_to_parent(model: str, shape: Shape, why: str) -> Iterator[None]:
    """Around the parent's own fit. `why` ends a sentence after "since", and never quotes data."""
    began, policy, fleet, error = perf_counter(), get_policy(), current_fleet(), None
    try:
        yield
    except BaseException as failure:
        error = type(failure).__name__  # another package's message may quote data
        raise
    finally:
        record = Record(
            op="fit",
            shape=(shape,),
            dtype="",
            route="cpu",
            reason="unsupported_option",
            simulated=fleet.simulated,
            error=error,
            kernel=f"the original {model}, since {why}",
            mode=policy.mode,
            deterministic=policy.deterministic,
            cuda_started=fleet.started,
        )
        Emitter(record, policy.log).emit(perf_counter() - began)
