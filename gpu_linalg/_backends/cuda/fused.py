"""Choosing the package's own kernels, and their arguments."""

import struct
import threading
from typing import Any, NamedTuple

from gpu_linalg._backends.cuda.compiler import CompilerUnavailable
from gpu_linalg._backends.cuda.driver import checked, cu
from gpu_linalg._backends.cuda.modules import Launcher, Modules
from gpu_linalg._backends.cuda.walks import THREADS, type_name, walks_over
from gpu_linalg._backends.device.array import FLOAT64, ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.protocol import Matrix
from gpu_linalg.policy._facts import Card

# `struct Problem` in cross.cu.
_PROBLEM = struct.Struct("5Q7q5i4x")
# Beyond this, cuBLAS's syrk or gemm fills the card and makes up for the extra pass that weighting costs it.
_WIDEST = 1024
# A block of fewer rows spends its time starting and storing.
_FEWEST_ROWS = 256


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


def blocking_for(narrower: int) -> Blocking:
    """The fastest on an H200. Wider tiles read less, but leave too few warps to hide their loads."""
    if narrower <= 32:
        return Blocking(32, 16, 3, 32, 32, 8, 4)
    return Blocking(64, 32, 2, 32, 32, 3, 6)


class _Cross(NamedTuple):
    multiply: Any
    add_up: Any
    shared_bytes: int
    slots: int  # blocks that the card runs at once


class FusedKernels:
    """One card's. Its context is current in every call."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._crosses: dict[tuple[object, ...], _Cross | str] = {}
        self.modules = Modules(card.capability)
        self._loading = threading.Lock()

    def cross(
        self,
        x: DeviceArray,
        y: DeviceArray | None,
        weights: DeviceArray | None,
        out: DeviceArray,
        scratch: DeviceArray,
        add: bool,
        launch: Launcher,
    ) -> str | None:
        """None if it ran. Otherwise why it could not, or "" where cuBLAS suits the shape better."""
        symmetric, y = y is None, y or x
        (n, p), q = x.shape, y.shape[1]
        if x.dtype != FLOAT64 or max(p, q) > _WIDEST or (not symmetric and (weights is None or min(p, q) == 1)):
            return ""
        (x_by_rows, x_leading), (y_by_rows, y_leading) = x.as_column_major(), y.as_column_major()
        blocking = blocking_for(min(p, q))
        down, across = -(-p // blocking.tile), -(-q // blocking.tile)
        tiles = down * (down + 1) // 2 if symmetric else down * across
        most_splits = scratch.shape[0] // (tiles * blocking.tile**2)
        if most_splits == 0:
            return "too little memory for the fused kernel"
        x_width, y_width = _copy_width(x.address, x_leading), _copy_width(y.address, y_leading)
        form = (blocking, symmetric, weights is not None, x_by_rows, x_width, y_by_rows, y_width)
        kernel = self._crosses.get(form) or self._load_cross(form)
        if isinstance(kernel, str):
            return kernel
        wanted = kernel.slots if tiles == 1 else kernel.slots * blocking.waves // tiles
        splits = max(1, min(wanted, most_splits, n // _FEWEST_ROWS))
        rows_per_split = -(-n // (splits * blocking.rows)) * blocking.rows
        splits = -(-n // rows_per_split)
        weights_address, weights_step = (0, 0) if weights is None else (weights.address, weights.strides[0])
        addresses = (x.address, y.address, weights_address, scratch.address, out.address)
        steps = (x_leading, y_leading, weights_step, *out.strides)
        problem = _PROBLEM.pack(*addresses, *steps, n, rows_per_split, p, q, tiles, splits, add)
        launch(kernel.multiply, (tiles, splits), (blocking.threads, 1), kernel.shared_bytes, problem)
        lanes = min(32, 1 << (splits // 8).bit_length())
        launch(kernel.add_up, (tiles * blocking.tile**2 // 32, 1), (32, lanes), 0, problem)
        return None

    def mirror(self, n: int, square: Matrix, launch: Launcher) -> bool:
        tiles = -(-n // 32)
        argument = struct.pack("Qqq", *square[:2], n)
        return self._run("mirror", (tiles, tiles), (32, 8), launch, argument, ELEMENT=type_name(square.dtype))

    def copy_lower(self, n: int, a: Matrix, c: Matrix, count: int, launch: Launcher) -> bool:
        steps = (a.leading, 1) if a.transposed else (1, a.leading)
        run = struct.pack("2Q7q", a.address, c.address, *steps, a.stride, c.leading, c.stride, n, count)
        blocks = min(-(-count * n * n // THREADS), 64 * self._card.multiprocessors)
        return self._run("copy_lower", (blocks, 1), (THREADS, 1), launch, run)

    def row_dots(self, x: DeviceArray, y: DeviceArray, out: DeviceArray, launch: Launcher) -> bool:
        n, p = x.shape
        # Neighbouring threads read neighbouring entries, whichever way those run.
        lanes = 1 if x.strides[0] == 1 and n > 1 else min(32, 1 << (p // 4).bit_length())
        rows = struct.pack("3Q8q", x.address, y.address, out.address, *x.strides, *y.strides, *out.strides, n, p, lanes)
        return self._run("row_dots", (-(-n * lanes // THREADS), 1), (THREADS, 1), launch, rows)

    def convert(self, source: DeviceArray, target: DeviceArray, launch: Launcher) -> None:
        types = {"SOURCE": type_name(source.dtype), "TARGET": type_name(target.dtype)}
        for walk in walks_over((target, source)):
            kernel = self.modules.required(__package__, "convert", **types, DIMENSIONS=walk.dimensions)
            launch(kernel, (walk.blocks, 1), (THREADS, 1), 0, b"".join((walk.extents, *walk.arrays)))

    def problem(self) -> str:
        """Why no kernel can be had, or nothing. NVRTC may load and yet not know the card, or outdate the driver."""
        kernel = self.modules.function(__package__, "convert", SOURCE="float", TARGET="double", DIMENSIONS=1)
        return kernel if isinstance(kernel, str) else ""

    def _run(
        self, name: str, grid: tuple[int, int], block: tuple[int, int], launch: Launcher, argument: bytes, **macros: str
    ) -> bool:
        """False if the kernel cannot be compiled."""
        kernel = self.modules.function(__package__, name, **macros)
        if compiled := not isinstance(kernel, str):
            launch(kernel, grid, block, 0, argument)
        return compiled

    def _load_cross(self, form: tuple[Any, ...]) -> _Cross | str:
        with self._loading:
            if form not in self._crosses:
                try:
                    self._crosses[form] = self._build_cross(*form)
                except CompilerUnavailable as problem:
                    self._crosses[form] = str(problem)
            return self._crosses[form]

    def _build_cross(
        self,
        blocking: Blocking,
        symmetric: bool,
        weighted: bool,
        x_by_rows: bool,
        x_width: int,
        y_by_rows: bool,
        y_width: int,
    ) -> _Cross | str:
        if self._card.capability[0] != 9:
            return "the fused kernel needs a Hopper card"
        macros = {name.upper(): value for name, value in blocking._asdict().items() if name != "waves"}
        macros |= {"SYMMETRIC": symmetric, "WEIGHTED": weighted}
        macros |= {"X_BY_ROWS": x_by_rows, "X_WIDTH": x_width, "Y_BY_ROWS": y_by_rows, "Y_WIDTH": y_width}
        module = self.modules.load(__package__, "cross.cu", macros)
        multiply, add_up = (checked(cu.cuModuleGetFunction(module, name)) for name in (b"multiply", b"add_up"))
        tile, rows = blocking.tile, blocking.rows
        panels = sum(rows * (tile + 4) if by_rows else tile * (rows + 4) for by_rows in (x_by_rows, y_by_rows))
        shared_bytes = blocking.stages * (panels + rows) * ITEM_BYTES
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuFuncSetAttribute(multiply, limit, shared_bytes))
        blocks = checked(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(multiply, blocking.threads, shared_bytes))
        return _Cross(multiply, add_up, shared_bytes, blocks * self._card.multiprocessors)


def _copy_width(address: int, leading: int) -> int:
    """Elements in one asynchronous copy: two need 16-byte alignment."""
    return 2 if address % 16 == 0 and leading % 2 == 0 else 1
