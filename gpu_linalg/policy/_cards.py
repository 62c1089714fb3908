"""What a card's attributes say of its arithmetic in each type."""

from typing import NamedTuple

from gpu_linalg.policy._facts import Card

# By capability: how many times the tensor cores beat the card's other units. float16 is summed in float32.
_FLOAT64_TENSOR_GAIN = {(8, 0): 2, (9, 0): 2}
_FLOAT16_TENSOR_GAIN = {(7, 0): 8, (7, 5): 4, (8, 0): 16, (9, 0): 16, (10, 0): 32, (10, 3): 32}
_LEAST_FLOAT16_TENSOR_GAIN = 2  # a GeForce card's; the professional ones of its capability gain up to twice that


class Arithmetic(NamedTuple):
    speed: float  # relative to float32, which never uses the tensor cores
    tensor_cores: bool


def float32_flops(card: Card) -> float:
    """The nominal rate per second; 0 if the driver does not know the clock."""
    lanes = 64 if card.capability[0] == 7 or card.capability in ((6, 0), (8, 0)) else 128
    return 2 * lanes * card.multiprocessors * card.clock_hz


def arithmetic_of(card: Card) -> dict[str, Arithmetic]:
    double = _FLOAT64_TENSOR_GAIN.get(card.capability, 1)
    has_tensor_cores = card.capability >= (7, 0) and "GTX" not in card.name  # the GTX 16 series is 7.5 without them
    half = _FLOAT16_TENSOR_GAIN.get(card.capability, _LEAST_FLOAT16_TENSOR_GAIN) if has_tensor_cores else 1
    return {
        "float64": Arithmetic(double / max(card.float32_to_float64_ratio, 1), double > 1),
        "float32": Arithmetic(1, False),
        "float16": Arithmetic(half, half > 1),
    }
