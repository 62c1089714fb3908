"""One share on one worker: stripes go up, are computed and come down, all at the same time."""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, DType, dense, dense_like, is_column_major
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import Event
from gpu_linalg._backends.device.staging import Lane, Transfer
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._backends.nvtx_ranges import stage
from gpu_linalg._memory.gpu import Queues
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import part_of
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import RESULT, Box, ranges_of
from gpu_linalg._plan.partition import Tiling, blocks_of
from gpu_linalg._plan.shares import Share


@dataclass(slots=True)
class Progress:
    """What a share has come to, kept if it fails."""

    delivered: int  # the result is in the host array up to here, on the axis that is shared out
    tally: Tally


@dataclass(slots=True)
class _Stripe:
    box: Box
    first: bool
    last: bool
    operands: list[DeviceArray]
    result: DeviceArray
    computed: Event
    transfer: Transfer | None = None
    promoted: list[tuple[DeviceArray, DeviceArray]] = field(default_factory=list)  # resident rows, and their slots
    home: DeviceArray | None = None  # the resident rows that a result of a wider type is rounded into


class Pipeline:
    """At most `depth` stripes are in flight, so a ring of that many slots is never overwritten too early."""

    def __init__(
        self, call: Call, share: Share, tiling: Tiling, queues: Queues, arena: int, target: Array, progress: Progress
    ) -> None:
        self._call, self._share, self._tiling, self._arena, self._target = call, share, tiling, arena, target
        self._progress, self._tally = progress, progress.tally
        self._worker = share.worker
        self._overlapped = tiling.stripes > 1
        # A lone stripe has nothing to overlap with, and one stream keeps it in order at no cost.
        self._queues = queues if self._overlapped else queues._replace(upload=queues.compute, download=queues.compute)
        self._latest: dict[int, tuple[list[tuple[int, int]], DeviceArray, int]] = {}
        self._uploading: deque[_Stripe] = deque()
        self._computing: deque[_Stripe] = deque()
        self._downloading: deque[_Stripe] = deque()
        spare = tiling.rings[-1]
        self._scratch = DeviceArray(arena + spare.offset, (spare.slot_bytes // ITEM_BYTES,), (1,))
        # About two stripes are with the staging threads at any time.
        self._together = sum([ring.slot_bytes * min(ring.slots, 2) for ring in tiling.rings[:-1]])

    def run(self, cancelled: threading.Event) -> None:
        """If the result stays on the device, this returns while the last stripes still run."""
        queues, depth = self._queues, self._tiling.depth
        try:
            if self._overlapped and self._worker.busy:  # an earlier call may still be reading the arena
                queues.compute.record(queues.handover)
                queues.upload.wait(queues.handover)
            self._worker.busy = True
            stripes = blocks_of(self._call.geometry, self._share.box, self._share.axis, self._tiling.tile)
            for index, (box, first, last) in enumerate(stripes):
                if cancelled.is_set():
                    self._abandon()
                    return
                while len(self._uploading) + len(self._computing) + len(self._downloading) >= depth:
                    self._advance_oldest()
                self._upload(box, first, last, queues.computed[index % depth])
                if len(self._uploading) > 1:
                    self._compute()
                if len(self._computing) > 1:
                    self._download()
            self._drain()
        except BaseException:
            self._abandon()
            raise

    def _advance_oldest(self) -> None:
        if self._downloading:
            self._deliver()
        elif self._computing:
            self._download()
        else:
            self._compute()

    def _drain(self) -> None:
        while self._uploading:
            self._compute()
        if self._share.shards[-1] is None:
            while self._computing:
                self._download()
            while self._downloading:
                self._deliver()
            self._worker.busy = False

    def _upload(self, box: Box, first: bool, last: bool, computed: Event) -> None:
        call, shards = self._call, self._share.shards
        geometry = call.geometry
        ranges, kept = ranges_of(geometry.result, box), shards[RESULT]
        home = None if kept is None else kept.view(ranges, cast(Operand, call.out).transposed)
        if home is not None and home.dtype == self._tiling.result_type:
            result, home = home, None
        else:
            result, _ = self._slot(len(call.operands), ranges, self._target, self._tiling.result_type)
        stripe = _Stripe(box, first, last, [], result, computed, home=home)
        self._uploading.append(stripe)
        for index, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
            ranges, shard, dtype = ranges_of(axes, box), shards[index], geometry.types[index]
            rows = None if shard is None else shard.view(ranges, operand.transposed)
            if rows is not None and rows.dtype == dtype:
                stripe.operands.append(rows)
                continue
            array, fresh = self._slot(index, ranges, operand.values, dtype)
            stripe.operands.append(array)
            if fresh and rows is not None:
                stripe.promoted.append((rows, array))
            elif fresh:
                piece = operand.cut(ranges)
                stripe.transfer = transfer = stripe.transfer or Transfer()
                self._worker.gpu.stager.submit(
                    transfer, Lane.upload, self._worker.lane, self._queues.upload, array, piece, self._together
                )
                self._tally.bytes_in += array.nbytes

    def _slot(self, index: int, ranges: list[tuple[int, int]], host: Array, dtype: DType) -> tuple[DeviceArray, bool]:
        """Where this piece of an array goes, and whether it differs from the previous stripe's."""
        previous, array, turn = self._latest.get(index, (None, self._scratch, -1))
        if ranges == previous:
            return array, False
        ring = self._tiling.rings[index]
        turn = (turn + 1) % ring.slots
        shape = tuple([stop - start for start, stop in ranges])
        address = self._arena + ring.offset + turn * ring.slot_bytes
        if self._call.kernel.any_strides:
            array = dense_like(address, shape, host, dtype)
        else:
            array = dense(address, shape, is_column_major(host), dtype)
        self._latest[index] = ranges, array, turn
        return array, True

    def _compute(self) -> None:
        stripe, queues = self._uploading[0], self._queues
        if stripe.transfer is not None:
            stripe.transfer.wait()
            if self._overlapped:
                queues.upload.record(queues.handover)
                queues.compute.wait(queues.handover)
        if not self._overlapped and self._share.shards[-1] is None:
            self._touch_result(stripe)
        with stage(self._call.op):
            for rows, slot in stripe.promoted:
                queues.routines.convert(rows, slot)
            blas = DeviceBlas(queues.routines, queues.compute, self._scratch, (not stripe.first,), stripe.last)
            self._tally.note_kernel(self._call.kernel.on_device(blas, stripe.operands, [stripe.result]))
            if stripe.last and stripe.home is not None:
                queues.routines.convert(stripe.result, stripe.home)
        if self._overlapped:
            queues.compute.record(stripe.computed)
        self._tally.stripes += 1
        self._computing.append(self._uploading.popleft())

    def _touch_result(self, stripe: _Stripe) -> None:
        """Page faults are most of a download's time, and the threads are idle while a lone stripe is computed."""
        worker, piece = self._worker, part_of(self._target, ranges_of(self._call.geometry.result, stripe.box))
        if piece.nbytes > 2 * worker.gpu.device.link.stripe[0]:
            stripe.transfer = Transfer()
            worker.gpu.stager.submit(
                stripe.transfer, Lane.touch, worker.lane, self._queues.download, stripe.result, piece
            )

    def _download(self) -> None:
        if (touching := self._computing[0].transfer) is not None:
            touching.wait()
        stripe = self._computing.popleft()
        if self._overlapped:
            stripe.computed.synchronize()
        if stripe.last and self._share.shards[-1] is None:
            piece = part_of(self._target, ranges_of(self._call.geometry.result, stripe.box))
            stripe.transfer = Transfer()
            self._downloading.append(stripe)
            worker, stream = self._worker, self._queues.download
            worker.gpu.stager.submit(
                stripe.transfer, Lane.download, worker.lane, stream, stripe.result, piece, self._together
            )
            self._tally.bytes_out += stripe.result.nbytes

    def _deliver(self) -> None:
        stripe, axis = self._downloading[0], self._share.axis
        cast(Transfer, stripe.transfer).wait()
        self._downloading.popleft()
        if all(stripe.box[other][1] == whole[1] for other, whole in enumerate(self._share.box) if other != axis):
            self._progress.delivered = stripe.box[axis][1]

    def _abandon(self) -> None:
        """Leave nothing running that touches the caller's arrays or the arena."""
        for stripe in (*self._uploading, *self._computing, *self._downloading):
            if stripe.transfer is not None:
                stripe.transfer.abandon()
        for stream in (self._queues.upload, self._queues.compute, self._queues.download):
            with suppress(DeviceFault):
                stream.synchronize()
