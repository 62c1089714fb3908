"""A benchmark's rows: what they hold, how they read, and the JSON file that stores them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

FORMAT_VERSION = 1
LIBRARY = "gpu_linalg"
REMAINDER = "the rest of the section"  # the row that stands for a section that broke off


@dataclass
class Timing:
    seconds: float  # the median
    runs: int

    def __str__(self) -> str:
        return f"{digits(self.seconds * 1e6)} µs" if self.seconds < 1e-4 else f"{digits(self.seconds * 1e3)} ms"


@dataclass
class Figure:
    """A ratio or a quantity, with its target if it has one."""

    label: str
    value: float | None  # None when a peer that it needs did not run
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}{self.unit}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}{self.unit}"

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not judged"
        if self.at_least is not None:
            return "met" if self.value >= self.at_least else "missed"
        if self.at_most is not None:
            return "met" if self.value <= self.at_most else "missed"
        return ""

    def __str__(self) -> str:
        value = "–" if self.value is None else digits(self.value) + self.unit
        return f"{self.label}: {value}" + (f" (target {self.target}, {self.verdict})" if self.target else "")


@dataclass
class Row:
    section: str
    name: str
    timings: dict[str, Timing] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    route: str = ""
    kernel: str = ""
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped: str = ""
    elapsed: float = 0.0

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        timings = {name: Timing(**timing) for name, timing in fields["timings"].items()}
        return cls(**fields | {"timings": timings, "figures": [Figure(**figure) for figure in fields["figures"]]})

    def title(self, contender: str) -> str:
        return self.name if contender == LIBRARY else f"{self.name}: {contender}"

    def speedup(self, *peers: str) -> float | None:
        """How many times faster the library was than the best of `peers`, if all of them ran."""
        if any(name not in self.timings for name in (LIBRARY, *peers)):
            return None
        return min(self.timings[peer].seconds for peer in peers) / self.timings[LIBRARY].seconds

    def compare(self, *peers: str, at_least: float | None = None) -> None:
        label = f"against {'the best of ' if len(peers) > 1 else ''}{', '.join(peers)}"
        self.figures.append(Figure(label, self.speedup(*peers), at_least=at_least))

    @property
    def status(self) -> str:
        if self.errors:
            return "failed"
        if self.skipped:
            return "skipped"
        verdicts = {figure.verdict for figure in self.figures if figure.target}
        return next((verdict for verdict in ("missed", "not judged", "met") if verdict in verdicts), "no target")

    def __str__(self) -> str:
        route = f" [{', '.join(filter(None, [self.route, self.kernel]))}]" if self.route else ""
        times = ", ".join(f"{name} {timing} (n={timing.runs})" for name, timing in self.timings.items())
        figures = [str(figure) for figure in self.figures if figure.target or figure.value is not None]
        details = filter(None, [times, *figures, *self.notes, self.skipped, *self.errors])
        return f"{self.status.upper():<11}{self.name}{route}  " + "; ".join(details)


def digits(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def save(path: Path, machine: dict[str, str], rows: list[Row]) -> None:
    content = {"version": FORMAT_VERSION, "machine": machine, "rows": [asdict(row) for row in rows]}
    # Renamed into place, so that a run cut off in mid-write keeps its last complete file.
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> tuple[dict[str, str], list[Row]]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content["version"] != FORMAT_VERSION:
            raise ValueError(f"its version is {content['version']!r}, not {FORMAT_VERSION}")
        return dict(content["machine"]), [Row.from_json(fields) for fields in content["rows"]]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file from `python -m benchmarks --json`: {error}") from error
