"""What the searches for advice share: their findings, and sums over a log that stay within bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from gpu_linalg.diagnostics._log_entries import CallEntry
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._ops import OPS
from gpu_linalg.policy._profile_file import default_rates

_MOST_TRACKED = 20_000


class Finding(NamedTuple):
    kind: str
    file: str
    line: int
    words: str  # with {count} or {calls} where the number of times belongs
    always: bool = False  # told however little it saves, as the log lacks the time of what follows on the host


@dataclass(slots=True)
class Sum:
    count: int = 0
    seconds: float = 0.0
    untimed: int = 0  # those of `count` whose time is left out, as it includes starting CUDA or a fault
    sample: CallEntry | None = None


Key = TypeVar("Key")
Kept = TypeVar("Kept", bound=Sum)


def sum_for(sums: dict[Key, Kept], key: Key, new: Callable[[], Kept]) -> Kept:
    found = sums.get(key)
    if found is None:
        if len(sums) >= _MOST_TRACKED:
            # Forget the half that matters least, so that memory stays bounded.
            ranked = sorted(sums.items(), key=lambda item: (item[1].count - 1) * item[1].seconds)
            for unwanted, _ in ranked[: _MOST_TRACKED // 2]:
                del sums[unwanted]
        found = sums[key] = new()
    return found


def upload_share(call: CallEntry, nbytes: int) -> float:
    """The share of a call's time on the GPU that so much of its upload takes, by the default rates: a log has none."""
    if call.work is None or call.machine is None or call.work.op not in OPS:
        return 0.0
    work, machine = call.work.facts(), call.machine.facts()
    lighter = work._replace(upload_bytes=max(work.upload_bytes - nbytes, 0))
    return 1 - predict(lighter, default_rates(), machine)[1] / predict(work, default_rates(), machine)[1]
