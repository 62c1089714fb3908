"""Time this checkout's library and another's alternately, on this checkout's rows, and say which rows have moved.

Two processes prepare each row side by side, then take turns while the other waits. A reading is the median of a side's
turns, and the ratio is this checkout's over the other's, so above 1 is worse. A row is marked when the readings
differ by over 5% and the middle halves of the two sides' turns do not overlap; one that looks worse gets more turns
first, and is "too noisy" if they still overlap. The exit status is 1 if a row is worse, or failed
in this checkout.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import machine, options, pinning, processes, turns
from benchmarks.results import Row, Timing, digits
from benchmarks.sections import SECTIONS

HERE = Path(__file__).resolve().parents[1]
_TOLERANCE = 1.05
_MEMORY_NOISE_MB = 4  # allocators hand memory out in blocks of about this size
# Turns on each side, and the seconds after which the smaller number is enough.
_USUAL_TURNS, _USUAL_SECONDS = (2, 3), 1.5
_DOUBTFUL_TURNS, _DOUBTFUL_SECONDS = (3, 11), 5.0


@dataclass
class Samples:
    unit: str
    this: list[float] = field(default_factory=list)
    other: list[float] = field(default_factory=list)

    @property
    def looks_worse(self) -> bool:
        return bool(self.this and self.other) and self._exceeds(self.this, self.other)

    @property
    def verdict(self) -> str:
        if not (self.this and self.other):
            return "only here" if self.this else "only there"
        for verdict, high, low in (("WORSE", self.this, self.other), ("better", self.other, self.this)):
            if self._exceeds(high, low) and _quartiles(high)[0] > _quartiles(low)[-1]:
                return verdict
        return "too noisy" if self.looks_worse else "same"

    def _exceeds(self, high: list[float], low: list[float]) -> bool:
        margin = _MEMORY_NOISE_MB if self.unit == "MB" else 0
        return statistics.median(high) > statistics.median(low) * _TOLERANCE + margin

    def __str__(self) -> str:
        this, other = (statistics.median(side) if side else None for side in (self.this, self.other))
        ratio = f"{this / other:.2f}" if this is not None and other else ""
        return _columns(self.verdict, self._text(this), self._text(other), ratio, str(len(self.this or self.other)))

    def _text(self, value: float | None) -> str:
        return "" if value is None else str(Timing(value, 1)) if self.unit == "s" else f"{digits(value)} {self.unit}"


def _quartiles(values: list[float]) -> list[float]:
    return statistics.quantiles(values) if len(values) > 1 else values


def _columns(verdict: str, this: str = "", other: str = "", ratio: str = "", count: str = "") -> str:
    return f"{verdict:<13}{this:>11}{other:>11}{ratio:>7}{count:>6}"


class Side:
    """The process of one checkout, and the last message from it."""

    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self.name, self._process = name, process
        self._messages = processes.received(process)
        self.message: dict[str, Any] = {}

    @property
    def state(self) -> str:
        return str(self.message["state"])

    def tell(self, command: str) -> None:
        print(command, file=self._process.stdin, flush=True)

    def listen(self) -> None:
        self.message = next(self._messages, {})
        if not self.message:
            raise ChildProcessError(f"the process of {self.name} checkout ended with status {self._process.wait()}")


def _together(sides: list[Side], command: str) -> None:
    for side in sides:
        side.tell(command)
    for side in sides:
        side.listen()


@contextlib.contextmanager
def started(other: Path, scale: float, *, pinned: bool) -> Iterator[list[Side]]:
    with contextlib.ExitStack() as stack:
        # Both sides run these benchmarks, from a folder that holds no library.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "benchmarks").symlink_to(HERE / "benchmarks")
        sides, inherited = [], os.environ.get("PYTHONPATH", "").split(os.pathsep)
        with pinning.two_cores() if pinned else contextlib.nullcontext({}) as limits:
            for name, checkout in (("this", HERE), ("other", other)):
                settings = {"PYTHONPATH": os.pathsep.join([str(checkout), *inherited])} | limits
                process = subprocess.Popen(
                    processes.command(turns.serve, str(checkout), scale),
                    cwd=folder,
                    env=os.environ | settings,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                stack.enter_context(process)
                stack.callback(process.terminate)
                sides.append(Side(name, process))
        for side in sides:
            side.listen()
        yield sides


def alternate(sides: list[Side]) -> dict[str, Samples]:
    """Give turns, each side going first by turns, until the readings settle the matter or time is up."""
    unit, start = sides[0].message["unit"], time.perf_counter()
    found: dict[str, Samples] = defaultdict(lambda: Samples(unit))
    for count in range(1, _DOUBTFUL_TURNS[1] + 1):
        for side in sides[:: 1 if count % 2 else -1]:
            _together([side], "time")
            if side.state != "turn":  # its call raised
                return found | alternate(rest) if (rest := [one for one in sides if one is not side]) else found
            for title, value in side.message["readings"].items():
                getattr(found[title], side.name).append(value)
        doubtful = any(samples.looks_worse for samples in found.values())
        (fewest, most), seconds = (_DOUBTFUL_TURNS, _DOUBTFUL_SECONDS) if doubtful else (_USUAL_TURNS, _USUAL_SECONDS)
        if len(sides) == 1 or (unit != "s" and not doubtful):
            break
        if count >= (fewest if time.perf_counter() - start > seconds else most):
            break
    return found


def compare_section(sides: list[Side], name: str) -> Iterator[tuple[str, str]]:
    """Yield each line's verdict and text. The sides wait for each other at every turn and at the end of every row."""
    _together(sides, name)
    while any(side.state != "idle" for side in sides):
        if waiting := [side for side in sides if side.state == "turn"]:
            for title, samples in alternate(waiting).items():
                yield samples.verdict, f"{samples}  {title}"
            _together([side for side in waiting if side.state == "turn"], "next")
            continue
        reporting = [side for side in sides if side.state == "row"]
        for side in reporting:
            row = Row.from_json(side.message["row"])
            if row.errors:
                verdict = "FAILED" if side.name == "this" else "other cannot"
                yield verdict, f"{_columns(verdict)}  {row.name}: {row.errors[0]}"
            elif row.skipped and side.name == "this":
                yield "skipped", f"{_columns('skipped')}  {row.name}: {row.skipped}"
        _together(reporting, "next")


def compare(other: Path, names: list[str], scale: float) -> Counter[str]:
    verdicts: Counter[str] = Counter()
    start, bad = time.perf_counter(), []
    print(f"\n{_columns('', 'this', 'other', 'ratio', 'turns')}")
    for process in ("fresh", "shared", "pinned"):
        group, pinned = [name for name in names if SECTIONS[name].process == process], process == "pinned"
        if group and pinned and (reason := pinning.why_not()):
            print(f"\nskipped {', '.join(group)}: {reason}")
        elif group:
            with started(other, scale, pinned=pinned) as sides:
                for name in group:
                    print(f"\n== {name}: {SECTIONS[name].title} (at {time.perf_counter() - start:.0f} s)")
                    for verdict, line in compare_section(sides, name):
                        print(line)
                        verdicts[verdict] += 1
                        if verdict in ("WORSE", "too noisy", "FAILED"):
                            bad.append(f"{line} ({name})")
    print(f"\nIn {time.perf_counter() - start:.0f} s: " + ", ".join(f"{n} {v}" for v, n in verdicts.most_common()))
    print(*bad, sep="\n")
    return verdicts


def main() -> int:
    parser = options.parser("python -m benchmarks.compare", __doc__)
    parser.add_argument("other", type=Path, metavar="OTHER_CHECKOUT", help="a folder that holds gpu_linalg/")
    args = options.parse(parser, "what to time (all but the layers, the long loop and the README's loop on the CPU)")
    other = args.other.resolve()
    if not (other / "gpu_linalg" / "__init__.py").is_file():
        parser.error(f"{str(args.other)!r} is not a checkout: it has no gpu_linalg/__init__.py")
    names = args.sections or [name for name in SECTIONS if not name.startswith(("layers", "long-loop", "irls-cpu"))]
    options.print_facts(machine.describe() | {"scale": f"{args.scale:g}", "other": str(other)})
    try:
        verdicts = compare(other, names, args.scale)
    except (ChildProcessError, BrokenPipeError) as error:
        parser.exit(1, f"error: {error}\n")
    return 1 if verdicts["WORSE"] or verdicts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
