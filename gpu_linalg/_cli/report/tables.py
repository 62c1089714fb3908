"""A report's wording and tables, shared by the terminal and the page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpu_linalg.diagnostics._text import counted, duration, size
from gpu_linalg.diagnostics._tuning import LEAST_SAVING

Result = Mapping[str, Any]

_MOST_ROWS = 20


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    figures: range  # the columns that align to the right
    rows: Sequence[tuple[str, ...]]
    notes: tuple[str, ...] = ()


def overview(result: Result) -> list[str]:
    lines = [
        f"{counted(result['calls'], 'call')} in {duration(result['elapsed'])}; "
        f"{size(result['bytes_in'])} uploaded, {size(result['bytes_out'])} downloaded."
    ]
    resident = result["resident"]
    if any(resident.values()):
        lines.append(
            f"Of that, resident arrays took {duration(resident['elapsed'])} outside any call: "
            f"{size(resident['bytes_in'])} up, {size(resident['bytes_out'])} down."
        )
    lines += _coverage(result["by_process"])
    if result["errors"]:
        lines.append(f"{counted(result['errors'], 'call')} raised an error.")
    if result["simulated"]:
        lines.append(f"{counted(result['simulated'], 'call')} had simulated devices, whose times are not a GPU's.")
    if result["calls"] and not result["advice"]:
        lines.append(f"The log shows no change that would save {LEAST_SAVING}.")
    return lines


def _percent(share: float | None) -> str:
    return "-" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _coverage(processes: Sequence[Result]) -> list[str]:
    covered, span = (sum(row[key] for row in processes) for key in ("covered", "span"))
    if not span:
        return []
    whose = "the process's" if len(processes) == 1 else "each process's"
    line = f"Calls cover {_percent(covered / span)} of the wall time from {whose} first logged call to its last"
    if all(row["since_import"] for row in processes):
        line += f", and {_percent(covered / sum(row['since_import'] for row in processes))} counting from its import"
    return [f"{line}." + (" The rest is work that no advice here can speed up." if covered < span / 2 else "")]


def _processes(result: Result) -> Table:
    rows = [
        (
            " ".join([str(row["pid"]), row["run"], row["worker"]]).strip(),
            f"{row['calls']:,}",
            duration(row["covered"]),
            duration(row["span"]),
            _percent(row["share"]) + ("" if row["exact"] else "?"),
            duration(row["since_import"]) if row["since_import"] else "-",
            _percent(row["share_since_import"]),
        )
        for row in result["by_process"]
    ]
    notes = ["Calls that overlap count once. A log cannot show what a process did after its last call."]
    if not all(row["exact"] for row in result["by_process"]):
        notes.append("?: this log has the times at which a worker's records arrived, not those of its calls.")
    header = ("process", "calls", "in calls", "first to last", "share", "import to last", "share")
    return Table("Share of wall time", header, range(1, len(header)), rows, tuple(notes))


def _share(seconds: float, result: Result) -> str:
    return f"{seconds / result['elapsed']:.0%}" if result["elapsed"] else "-"


def _times(result: Result, title: str, key: str, *labels: str) -> Table:
    rows = [
        (
            *(row[label] for label in labels),
            f"{row['calls']:,}",
            duration(row["elapsed"]),
            _share(row["elapsed"], result),
            size(row["bytes_in"]),
            size(row["bytes_out"]),
        )
        for row in result.get(key, ())
    ]
    header = (*labels, "calls", "time", "share", "up", "down")
    return Table(title, header, range(len(labels), len(header)), rows)


def _shortened(table: Table) -> Table:
    hidden = len(table.rows) - _MOST_ROWS
    if hidden <= 0:
        return table
    return table._replace(rows=table.rows[:_MOST_ROWS], notes=(*table.notes, f"And {hidden:,} more: see --json."))


def tables(result: Result) -> list[Table]:
    """Those that have rows, the advice first."""
    advice = [(duration(row["saving"]), _share(row["saving"], result), row["text"]) for row in result["advice"]]
    predictions = [
        (
            row["op"],
            row["dtype"],
            row["route"],
            f"{row['calls']:,}",
            duration(row["predicted"]),
            duration(row["elapsed"]),
            f"{row['elapsed'] / row['predicted']:,.2f}",
        )
        for row in result["predictions"]
    ]
    failovers = [(f"{row['calls']:,}", row["site"], row["reason"], row["fault"]) for row in result["failovers"]]
    events = [(f"{row['count']:,}", row["kind"], row["message"]) for row in result["events"]]
    meanings = tuple(f"{row['reason']}: {row['meaning']}" for row in result["by_reason"][:_MOST_ROWS])
    overlap = (
        ("The savings are estimates, and may overlap: make one change, then log again.",) if len(advice) > 1 else ()
    )
    every = [
        Table("Advice", ("saves", "share", "change"), range(2), advice, overlap),
        _processes(result),
        _times(result, "By operation", "by_dtype", "op", "dtype"),
        _times(result, "By route", "by_route", "route"),
        _times(result, "By reason", "by_reason", "reason")._replace(notes=meanings),
        _times(result, "By call site", "by_site", "site", "op", "route"),
        _times(result, "By worker", "by_worker", "worker"),
        Table(
            "Predicted against actual",
            ("op", "dtype", "route", "calls", "predicted", "actual", "actual / predicted"),
            range(3, 7),
            predictions,
        ),
        Table("Failovers", ("calls", "site", "reason", "fault"), range(1), failovers),
        Table("Events", ("count", "kind", "message"), range(1), events),
    ]
    return [_shortened(table) for table in every if table.rows]
