"""The convolutions that are timed, and NumPy's way of computing them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import peers
from benchmarks.data import Array


class Layer(NamedTuple):
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: int
    padding: int

    @property
    def options(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.padding, "groups": self.x[1] // self.w[1]}

    def of_batch(self, images: int) -> "Layer":
        return self._replace(x=(images, *self.x[1:]))


# The first three are ResNet-50's first layer, and the 3 × 3 layers of its first and last stages.
LAYERS = {
    "7 × 7 stride 2, 3 → 64 at 224²": Layer((16, 3, 224, 224), (64, 3, 7, 7), 2, 3),
    "3 × 3, 64 → 64 at 56²": Layer((32, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    "3 × 3, 512 → 512 at 7²": Layer((32, 512, 7, 7), (512, 512, 3, 3), 1, 1),
    "1 × 1, 256 → 64 at 56²": Layer((16, 256, 56, 56), (64, 256, 1, 1), 1, 0),
    "depthwise 3 × 3, 96 at 56²": Layer((16, 96, 56, 56), (96, 1, 3, 3), 1, 1),
    "3 × 3 × 3, 16 → 32 at 32³": Layer((4, 16, 32, 32, 32), (32, 16, 3, 3, 3), 1, 1),
    "101 taps, 1 → 1 at 100,000": Layer((8, 1, 100_000), (1, 1, 101), 1, 50),
}


def torch_conv(x: Any, w: Any, **options: int) -> Any:
    return getattr(peers.load("torch").nn.functional, f"conv{x.ndim - 2}d")(x, w, **options)


def im2col(x: Array, w: Array, *, stride: int, padding: int, groups: int) -> Array:
    """One copy of the patches, in the order that needs no transpose afterwards. A 1 × 1 filter needs no copy."""
    spatial = tuple(range(2, x.ndim))
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * len(spatial)]) if padding else x
    windows = sliding_window_view(padded, w.shape[2:], spatial)[:, :, *[slice(None, None, stride)] * len(spatial)]
    patches = np.moveaxis(windows, spatial, range(-len(spatial), 0)).reshape(len(x), groups, w[0].size, -1)
    return (w.reshape(groups, -1, w[0].size) @ patches).reshape(len(x), len(w), *windows.shape[2 : x.ndim])
