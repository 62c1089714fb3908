"""One share on one worker: stripes go up, are computed and come down, all at the same time."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpu_linalg._backends.device.protocol import Event
from gpu_linalg._backends.device.staging import Lane, Transfer
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import part_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.partition import Tiling
from gpu_linalg._plan.shares import Share
from gpu_linalg._run.stripes import Stripe, queue_arithmetic


@dataclass(slots=True)
class Progress:
    """What a share has come to, kept if it fails."""

    targets: Sequence[Array]
    delivered: int  # the results are in `targets` up to here, on the axis that is shared out
    tally: Tally
    tiling: Tiling | None = None
    fault: DeviceFault | None = None


@dataclass(slots=True)
class _InFlight:
    stripe: Stripe
    computed: Event
    transfer: Transfer | None = None


class Pipeline:
    """At most `depth` stripes are in flight, so a ring of that many slots is never overwritten too early."""

    def __init__(self, call: Call, share: Share, tiling: Tiling, claimed: Worker, progress: Progress) -> None:
        self._call, self._share, self._depth, self._worker = call, share, tiling.depth, claimed
        self._progress, self._tally = progress, progress.tally
        self._overlapped, queues = tiling.stripes > 1, claimed.queues
        # A lone stripe has nothing to overlap with, and one stream keeps it in order at no cost.
        self._queues = queues if self._overlapped else queues._replace(upload=queues.compute, download=queues.compute)
        self._uploading: deque[_InFlight] = deque()
        self._computing: deque[_InFlight] = deque()
        self._downloading: deque[_InFlight] = deque()
        # About two stripes are with the staging threads at any time.
        widened = dict(share.demand.geometry.narrow)
        on_link = [ring for position, ring in enumerate(tiling.rings[:-1]) if position not in widened]
        self._together = sum([ring.slot_bytes * min(ring.slots, 2) for ring in on_link])

    def run(self, stripes: Iterable[Stripe], cancelled: threading.Event) -> None:
        """If nothing comes down, this returns while the last stripes still run."""
        queues, depth = self._queues, self._depth
        try:
            if self._overlapped:  # an earlier call may still be reading the arena
                queues.compute.record(queues.handover)
                queues.upload.wait(queues.handover)
            for index, stripe in enumerate(stripes):
                if cancelled.is_set():
                    self._abandon()
                    return
                while len(self._uploading) + len(self._computing) + len(self._downloading) >= depth:
                    self._advance_oldest()
                self._upload(_InFlight(stripe, queues.computed[index % depth]))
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
        if self._computing[-1].stripe.downloads:
            while self._computing:
                self._download()
            while self._downloading:
                self._deliver()
            self._worker.finish()

    def _upload(self, flight: _InFlight) -> None:
        self._uploading.append(flight)
        worker, stream = self._worker, self._queues.upload
        for position, ranges, slot in flight.stripe.uploads:
            flight.transfer = transfer = flight.transfer or Transfer()
            piece = self._call.operands[position].cut(ranges)
            worker.gpu.stager.submit(transfer, Lane.upload, worker.lane, stream, slot, piece, self._together)
            self._tally.bytes_in += slot.nbytes

    def _compute(self) -> None:
        flight, queues = self._uploading[0], self._queues
        if flight.transfer is not None:
            flight.transfer.wait()
            if self._overlapped:
                queues.upload.record(queues.handover)
                queues.compute.wait(queues.handover)
        if not self._overlapped:
            self._touch_results(flight)
        self._tally.note_kernel(queue_arithmetic(self._call, flight.stripe, queues))
        if self._overlapped:
            queues.compute.record(flight.computed)
        self._tally.stripes += 1
        self._computing.append(self._uploading.popleft())

    def _touch_results(self, flight: _InFlight) -> None:
        """Page faults are most of a download's time, and the threads are idle while a lone stripe is computed."""
        worker = self._worker
        for position, ranges, slot in flight.stripe.downloads:
            piece = part_of(self._progress.targets[position], ranges)
            if piece.nbytes > 2 * worker.gpu.device.link.stripe[0]:
                flight.transfer = transfer = flight.transfer or Transfer()
                worker.gpu.stager.submit(transfer, Lane.touch, worker.lane, self._queues.download, slot, piece)

    def _download(self) -> None:
        if (touching := self._computing[0].transfer) is not None:
            touching.wait()
        flight = self._computing.popleft()
        if self._overlapped:
            flight.computed.synchronize()
        if not flight.stripe.downloads:
            return
        flight.transfer = transfer = Transfer()
        self._downloading.append(flight)
        worker, stream = self._worker, self._queues.download
        for position, ranges, slot in flight.stripe.downloads:
            piece = part_of(self._progress.targets[position], ranges)
            worker.gpu.stager.submit(transfer, Lane.download, worker.lane, stream, slot, piece, self._together)
            self._tally.bytes_out += slot.nbytes

    def _deliver(self) -> None:
        if (transfer := self._downloading[0].transfer) is not None:
            transfer.wait()
        box, share = self._downloading.popleft().stripe.box, self._share
        whole = all(box[other][1] == ends[1] for other, ends in enumerate(share.box) if other != share.axis)
        if whole and len(self._progress.targets) == 1:  # several results count only once all are complete
            self._progress.delivered = box[share.axis][1]

    def _abandon(self) -> None:
        """Leave nothing running that touches the caller's arrays or the arena."""
        for flight in (*self._uploading, *self._computing, *self._downloading):
            if flight.transfer is not None:
                flight.transfer.abandon()
        for stream in (self._queues.upload, self._queues.compute, self._queues.download):
            with suppress(DeviceFault):
                stream.synchronize()
