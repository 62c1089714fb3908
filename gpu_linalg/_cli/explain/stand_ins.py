"""Resident arrays and GPUs that can be planned for, and that hold no memory."""

from collections.abc import Callable, Sequence
from typing import cast

from gpu_linalg._backends.cuda.link import link_for
from gpu_linalg._backends.device.protocol import Link
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._memory.fleet import Fleet
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.placement import place
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._plan.call import Call
from gpu_linalg.policy import Policy, PolicyError
from gpu_linalg.policy._facts import Card
from gpu_linalg.policy._profile_file import Profile

# What a plan depends on, under these names in a profile's [machine] table; and the values for one that lacks them.
CARD_KEYS = {"memory": 40 * 10**9, "multiprocessors": 108, "clock_hz": 1.4e9, "float32_to_float64_ratio": 2}
_MOST_CARDS = 64


class _StandIn(Simulator):
    """An idle card. The dispatcher keeps its own account of what it allocates."""

    def __init__(self, ordinal: int, card: Card, link: Link, lacks: Callable[[str], str] = lambda library: "") -> None:
        super().__init__(ordinal, capacity=1, seed=0)
        self.card, self.link, self._lacks = card, link, lacks

    def lacks(self, library: str) -> str:
        return self._lacks(library)

    def allocate(self, nbytes: int) -> int:
        return 0

    def free(self, address: int) -> None:
        pass

    def free_memory(self) -> int:
        return self.card.memory


def _fleet(devices: Sequence[_StandIn], *, simulated: bool) -> Fleet:
    """`simulated` is said of the cards stood in for, since the planned kernel depends on it."""
    fleet = Fleet(devices)
    fleet.simulated = simulated
    return fleet


def fleet_like(fleet: Fleet) -> Fleet:
    devices = [_StandIn(gpu.device.ordinal, gpu.device.card, gpu.device.link, gpu.device.lacks) for gpu in fleet.gpus]
    for device, gpu in zip(devices, fleet.gpus, strict=True):
        device.unsupported = gpu.device.unsupported
    return _fleet(devices, simulated=fleet.simulated)


def card_of(profile: Profile) -> Card:
    def attribute(key: str) -> int:
        value = profile.machine.get(key, CARD_KEYS[key])
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value < 2**63:
            raise PolicyError(
                f"In the profile {str(profile.path)!r}: machine.{key}={value!r} is not allowed. "
                f"Use a number, 1 or more, such as {CARD_KEYS[key]:.0f}."
            )
        return int(value)

    return Card(
        name=str(profile.machine.get("card", "an unnamed card")),
        memory=attribute("memory"),
        capability=(0, 0),
        multiprocessors=attribute("multiprocessors"),
        clock_hz=attribute("clock_hz"),
        memory_bytes_per_second=0,
        float32_to_float64_ratio=attribute("float32_to_float64_ratio"),
        driver="none",
    )


def fleet_of(card: Card, policy: Policy) -> Fleet:
    """One such card, or as many as the policy's devices call for."""
    count = 1 if policy.devices == "all" else min(max(policy.devices) + 1, _MOST_CARDS)
    return _fleet([_StandIn(ordinal, card, link_for(1)) for ordinal in range(count)], simulated=False)


def with_resident(call: Call) -> Call:
    """The same call, with its largest operand declared resident, or all the parts of a design that comes first."""
    operands = list(call.operands)
    largest = max(range(len(operands)), key=lambda index: operands[index].size)
    for index in range(len(operands) - len(call.shown) + 1) if call.shown else [largest]:
        operands[index] = cast(Dense, operands[index])._replace(store=Store(operands[index].values, owned=False))
    return call._replace(operands=tuple(operands))


def place_residents(call: Call, workers: Sequence[Worker], policy: Policy) -> None:
    """As if the rows that fit had been uploaded, unless the call pays for that. The workers are stand-ins."""
    for operand in call.operands:
        if (store := operand.device_store) and not store.bytes_to_upload(workers):
            place(store, workers, policy, Tally())
            store.presume_uploaded()
