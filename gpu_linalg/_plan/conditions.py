"""What a plan rests on besides its key and its policy."""

from typing import Any, NamedTuple

from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._memory.gpu import Gpu
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.router import Routing
from gpu_linalg._plan.shares import AMPLE_ROOM_BYTES
from gpu_linalg.policy import Policy
from gpu_linalg.policy._profiles import rates_for

_UNPREDICTED_REASONS = frozenset({"mode_gpu", "with_its_rows", "above_threshold"})


class _CardState(NamedTuple):
    gpu: Gpu
    failure: str | None
    least_held: int  # by resident arrays
    most_held: int


class Conditions:
    __slots__ = ("_cards", "_gpus", "_policy", "_predicted", "_routing", "_speeds")

    def __init__(self, call: Call, routing: Routing, policy: Policy) -> None:
        self._routing, self._policy, self._gpus = routing, policy, routing.fleet.gpus
        self._predicted = routing.decision.reason not in _UNPREDICTED_REASONS
        self._speeds = self._speeds_now()
        self._cards = [_state_of(gpu, call, policy) for gpu in self._gpus]

    def hold(self) -> bool:
        """For the route and the stripes, and for the predictions too."""
        return self.hold_for_route() and (self._predicted or self._speeds == self._speeds_now())

    def hold_for_route(self) -> bool:
        for gpu, failure, least_held, most_held in self._cards:
            if gpu.failure is not failure or not least_held <= gpu.memory.held <= most_held:
                return False
        if self._gpus is not self._routing.fleet.gpus:  # CUDA has started since, or the process has forked
            return False
        return not self._predicted or self._speeds == self._speeds_now()

    def _speeds_now(self) -> list[Any]:
        threads = cpu_threads()
        return [threads, *[rates_for(self._policy, card, threads) for card in self._routing.models]]


def _state_of(gpu: Gpu, call: Call, policy: Policy) -> _CardState:
    """While a card has room for the whole call several times over, arrays may come and go without changing its plan."""
    geometry, held = call.geometry, gpu.memory.held
    whole = sum([geometry.nbytes(position) for position in range(len(geometry.types))]) + call.kernel.scratch[1]
    roomy = gpu.memory.limit(policy) - (4 * whole + AMPLE_ROOM_BYTES) * max(1, len(gpu.workers))
    return _CardState(gpu, gpu.failure, *((0, roomy) if held <= roomy else (held, held)))
