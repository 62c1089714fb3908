"""The forms of the fused kernel: which card takes which, and how each divides its work."""

from typing import NamedTuple

from gpu_linalg._backends.device.array import ITEM_BYTES
from gpu_linalg.policy._facts import Card

# Cards run float64 at 1/3 of float32's speed or more, or else at 1/24 or less.
_SLOWEST_RATIO_OF_FAST_CARDS = 4


class Blocking(NamedTuple):
    """A block of threads computes a square tile of the result, each warp a part of it."""

    tile: int
    rows: int  # loaded at a time
    stages: int  # loads in flight
    warp_rows: int
    warp_columns: int
    blocks: int  # that should fit on a multiprocessor at once
    waves: int  # rounds of blocks, when tiles of unequal cost have to be evened out

    @property
    def threads(self) -> int:
        return 32 * (self.tile // self.warp_rows) * (self.tile // self.warp_columns)

    def shared_bytes(self, x_by_rows: bool, y_by_rows: bool) -> int:
        """`STAGES * STAGE_SIZE` in cross.cu."""
        tile, rows = self.tile, self.rows
        panels = sum([rows * (tile + 4) if by_rows else tile * (rows + 4) for by_rows in (x_by_rows, y_by_rows)])
        return self.stages * (panels + rows) * ITEM_BYTES


class Form(NamedTuple):
    macro: str
    kernel_name: str  # in the record
    narrow: Blocking
    wide: Blocking

    def blocking_for(self, narrower: int) -> Blocking:
        return self.narrow if narrower <= self.narrow.tile else self.wide


# The fastest on an H200. Wider tiles read less, but leave too few warps to hide their loads.
HOPPER = Form("HOPPER", "fused kernel", Blocking(32, 16, 3, 32, 32, 8, 4), Blocking(64, 32, 2, 32, 32, 3, 6))
# The same tiles, of which fewer fit in an A100's 164 KiB of shared memory.
AMPERE = Form("AMPERE", "fused kernel, Ampere form", HOPPER.narrow._replace(blocks=5), HOPPER.wide._replace(blocks=2))
# Short loads keep a block within the 48 KiB that every card allows.
PLAIN = Form("PLAIN", "fused kernel, plain form", Blocking(32, 8, 2, 32, 32, 8, 4), Blocking(64, 16, 2, 32, 32, 2, 6))


def form_for(card: Card) -> Form:
    """Every card from 8.0 on accepts Ampere's instruction, but only those built for float64 have units for it."""
    if card.capability[0] == 9:
        return HOPPER
    fast = 0 < card.float32_to_float64_ratio <= _SLOWEST_RATIO_OF_FAST_CARDS
    return AMPERE if fast and card.capability >= (8, 0) else PLAIN
