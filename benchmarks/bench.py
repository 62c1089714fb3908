"""Runs the contenders of one row, checks them, and keeps a fault from ending the run."""

import contextlib
import gc
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

import gpu_linalg as gl
from benchmarks import peers
from benchmarks.checks import Check
from benchmarks.data import Array, Data
from benchmarks.results import LIBRARY, Row, Timing
from benchmarks.timing import BUDGET_SECONDS, measure, touch_memory

Mode = Literal["auto", "cpu", "gpu"]
Readings = dict[str, float]  # by title; less is better


class Bench:
    def __init__(self, scale: float, with_peers: bool, report: Callable[[Row], None]) -> None:
        self.data = Data(scale)
        self.with_peers = with_peers
        self.report = report
        self.section = ""
        self.budget = BUDGET_SECONDS  # for the repeats of one timing
        self.before: Callable[[], Any] | None = None  # each of those repeats
        self._remembered: dict[tuple[str, str], Timing] = {}

    @cached_property
    def why_no_gpu(self) -> str:
        """Empty if there is a GPU. Asking starts CUDA, so that no row pays for the start."""
        if self.with_peers:
            peers.import_early(*peers.GPU_MODULES)
        try:
            with gl.policy_context(mode="gpu"):
                gl.matmul(np.ones((64, 64)), np.ones((64, 64)))
        except gl.DeviceError as error:
            print(f"No GPU: {error}")
            return "no GPU"
        return ""

    def row(self, name: str, fill: Callable[..., None], *arguments: Any, needs_gpu: bool = True) -> Row:
        """Report the row that `fill(bench, row, *arguments)` makes."""
        row = Row(self.section, name)
        start = time.perf_counter()
        with recording_errors(row, "row"):
            row.skipped = self.why_no_gpu if needs_gpu else ""
            if not row.skipped:
                fill(self, row, *arguments)
        if self.__dict__.get("why_no_gpu") == "":  # CUDA has started
            with recording_errors(row, "freeing memory"):
                gc.collect(1)
                peers.free_device_pools()
        row.elapsed = time.perf_counter() - start
        self.report(row)
        return row

    def in_turn(self, trial: Callable[[], Readings], unit: str = "s") -> None:
        """Run a measurement that needs the machine to itself. A comparison of two checkouts repeats it."""
        trial()

    def measure(self, row: Row, name: str, call: Callable[[], Any], *, warm_up: bool) -> Any:
        """Put the time of the library's `call` in the row, and return its last result."""
        row.timings[name], result = measure(call, warm_up=warm_up, budget=self.budget, before=self.before)
        return result

    def library(
        self,
        row: Row,
        call: Callable[[], Any],
        check: Check,
        mode: Mode,
        *,
        route: str = "",
        name: str = LIBRARY,
        exempt: tuple[str, ...] = (),
        short_calls: bool = False,
    ) -> None:
        """Time the library. Every call that is not `exempt` must take `route`, which a forced mode implies.

        A capture copies each record, which a loop of `short_calls` would notice. Its routes are those of one more run.
        """
        with gl.policy_context(mode=mode):
            if short_calls:
                self.measure(row, name, call, warm_up=True)
            with gl.diagnostics.capture() as records:
                result = call() if short_calls else self.measure(row, name, call, warm_up=mode != "cpu")
        routes = {record.route for record in records}
        row.route = " and ".join(sorted(routes)) + (", simulated" if any(r.simulated for r in records) else "")
        row.kernel = max(reversed(records), key=lambda record: record.flops).kernel
        allowed = {route} if route else {"cpu", "gpu"} if mode == "auto" else {mode}
        if strays := [record for record in records if record.route not in allowed and record.op not in exempt]:
            first = strays[0]
            row.errors.append(f"{len(strays)} calls took the wrong route, first {first.op}: {first.reason}")
        row.errors += sorted({fault for record in records for fault in record.faults})
        with recording_errors(row, name):
            check(result.numpy() if isinstance(result, gl.Resident) else result)

    def resident_library(
        self,
        row: Row,
        function: Callable[..., Any],
        arrays: list[Array],
        result_shape: tuple[int, ...],
        check: Check,
        *,
        name: str = LIBRARY,
    ) -> None:
        """Time `function` to its end, with its operands and its result on the device."""
        with gl.policy_context(mode="gpu"), contextlib.ExitStack() as stack:
            operands = [stack.enter_context(gl.resident(array)) for array in arrays]
            out = stack.enter_context(gl.empty(result_shape, arrays[0].dtype))

            def call() -> gl.Resident:
                function(*operands, out=out)
                gl.synchronize()
                return out

            self.library(row, call, check, "gpu", name=name)
            with gl.diagnostics.capture() as records:
                call()
            if moved := records[0].bytes_in + records[0].bytes_out:
                row.notes.append(f"each call moved {moved:,} bytes between host and device")

    def cpu_peer(
        self, row: Row, name: str, call: Callable[[], Any], check: Check, *, scratch: int = 0, work: str = ""
    ) -> None:
        """Time a peer that allocates `scratch` bytes. Rows that name the same `work` share one measurement."""
        if (name, work) in self._remembered:
            row.timings[name] = self._remembered[name, work]
        elif self.with_peers:
            touch_memory(scratch)
            self._peer(row, name, lambda: call, check, warm_up=False)
            if work and name in row.timings:
                self._remembered[name, work] = row.timings[name]

    def gpu_peer(self, row: Row, name: str, prepare: Callable[[], Callable[[], Any]], check: Check) -> None:
        """Time the call that `prepare` returns; what `prepare` itself does is not counted."""
        self._peer(row, name, prepare, check, warm_up=True)

    def _peer(
        self, row: Row, name: str, prepare: Callable[[], Callable[[], Any]], check: Check, *, warm_up: bool
    ) -> None:
        if not self.with_peers:
            return
        with recording_errors(row, name):
            timing, result = measure(prepare(), warm_up=warm_up, budget=self.budget, before=self.before)
            check(peers.on_host(result))
            row.timings[name] = timing


@contextlib.contextmanager
def recording_errors(row: Row, who: str) -> Iterator[None]:
    try:
        yield
    except peers.MissingPeerError as error:
        row.notes.append(f"{who} skipped: {error}")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        row.errors.append(f"{who}: {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})")
