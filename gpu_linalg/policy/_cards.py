"""What a card's attributes say of its arithmetic in each type, and of its link."""

from typing import NamedTuple

from gpu_linalg.policy._facts import Card

# By capability: how many times the tensor cores beat the card's other units. float16 is summed in float32.
_FLOAT64_TENSOR_GAIN = {(8, 0): 2, (9, 0): 2}
_FLOAT16_TENSOR_GAIN = {(7, 0): 8, (7, 5): 4, (8, 0): 16, (9, 0): 16, (10, 0): 32, (10, 3): 32}
_LEAST_FLOAT16_TENSOR_GAIN = 2  # a GeForce card's; the professional ones of its capability gain up to twice that
_USUAL_MULTIPROCESSORS, _USUAL_CLOCK_HZ = 80, 1.5e9


class Arithmetic(NamedTuple):
    speed: float  # relative to float32, which never uses the tensor cores
    tensor_cores: bool


def float32_flops(card: Card) -> float:
    """The nominal rate per second; 0 if the driver does not know the clock."""
    lanes = 64 if card.capability[0] == 7 or card.capability in ((6, 0), (8, 0)) else 128
    return 2 * lanes * card.multiprocessors * card.clock_hz


def float64_ratio(card: Card) -> int:
    """Where the driver does not say: the data-centre cards of a generation have a capability that ends in 0."""
    major, minor = card.capability
    return card.float32_to_float64_ratio or (2 if minor == 0 and major <= 10 else 64)


def arithmetic_of(card: Card) -> dict[str, Arithmetic]:
    double = _FLOAT64_TENSOR_GAIN.get(card.capability, 1)
    has_tensor_cores = card.capability >= (7, 0) and "GTX" not in card.name  # the GTX 16 series is 7.5 without them
    half = _FLOAT16_TENSOR_GAIN.get(card.capability, _LEAST_FLOAT16_TENSOR_GAIN) if has_tensor_cores else 1
    return {
        "float64": Arithmetic(double / float64_ratio(card), double > 1),
        "float32": Arithmetic(1, False),
        "float16": Arithmetic(half, half > 1),
    }


def nominal_flops(card: Card, dtype: str) -> float:
    """Per second; 0 if the driver does not know the clock."""
    return float32_flops(card) * arithmetic_of(card)[dtype].speed


def speed_of(card: Card, dtype: str) -> float:
    """What rows are shared by: the nominal rate, with usual figures for those that the driver does not know."""
    known = card._replace(
        multiprocessors=card.multiprocessors or _USUAL_MULTIPROCESSORS, clock_hz=card.clock_hz or _USUAL_CLOCK_HZ
    )
    return nominal_flops(known, dtype)


def pcie_rate(generation: int, lanes: int) -> float:
    """Bytes per second each way. The first two generations spend more of their bits on coding."""
    return lanes * (250e6 * generation if generation < 3 else 1e9 * 128 / 130 * 2.0 ** (generation - 3))


def link_rate(card: Card) -> float:
    """Where the driver does not say, the widest link of the card's generation."""
    major = card.capability[0]
    return card.link_bytes_per_second or pcie_rate(3 if 0 < major < 8 else 4 if major == 8 else 5, 16)
