"""What the operations see of a resident Dask array."""

import weakref
from typing import Any

import numpy as np

from gpu_linalg.dask._chunks import HeldChunks


class Holding:
    """Shared by a resident array and its transposes. Closing lets go of the chunks, so that Dask can free them."""

    def __init__(self, chunks: HeldChunks) -> None:
        self.shape: tuple[int, ...] = chunks.array.shape
        self.dtype: np.dtype[Any] = chunks.array.dtype
        self.chunks: HeldChunks | None = chunks
        self._finalizer = weakref.finalize(self, chunks.abandon)
        self._finalizer.atexit = False

    def close(self) -> None:
        if (chunks := self.chunks) is not None:
            chunks.close()
            self.chunks = None
            self._finalizer.detach()


class ChunksHandle:
    def __init__(self, holding: Holding, transposed: bool = False) -> None:
        self._holding, self._transposed = holding, transposed

    def _chunks(self) -> HeldChunks:
        if (chunks := self._holding.chunks) is None:
            raise ValueError("this resident array is closed")
        return chunks
