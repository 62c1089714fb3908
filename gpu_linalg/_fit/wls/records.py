"""Records for the steps that have no GPU route. They have no decision either, but their time must show."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.policy import get_policy

_KERNELS = {"qr": "LAPACK Householder QR", "exact_fit": "exact sums, solved in decimal arithmetic"}


@contextmanager
def recorded(op: str, n: int, p: int, q: int) -> Iterator[None]:
    began, policy, fleet, error = perf_counter(), get_policy(), current_fleet(), None
    try:
        yield
    except BaseException as failure:
        error = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        raise
    finally:
        record = Record(
            op=op,
            shape=((n, p), (n, q)),
            dtype="float64",
            route="cpu",
            reason="ill_conditioned",
            flops=2 * n * p * (p + 2 * q),
            simulated=fleet.simulated,
            error=error,
            kernel=_KERNELS[op],
            mode=policy.mode,
            deterministic=policy.deterministic,
            cuda_started=fleet.started,
        )
        Emitter(record, policy.log).emit(perf_counter() - began)
