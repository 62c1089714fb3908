"""Print Markdown tables and draw the chart, from files written by `python -m benchmarks --json`.

A row in a later file replaces the same row of an earlier one, unless it was skipped.
"""

import argparse
import re
from pathlib import Path

from benchmarks import results
from benchmarks.results import LIBRARY, Figure, Row
from benchmarks.sections import SECTIONS

CHART = Path(__file__).parents[1] / "docs" / "performance.svg"


def merge(paths: list[Path]) -> tuple[dict[str, list[str]], list[Row]]:
    """Return each distinct value of each fact about the machines, and the rows that stand."""
    facts: dict[str, list[str]] = {}
    rows: dict[tuple[str, str], Row] = {}
    for path in paths:
        machine, new_rows = results.load(path)
        for name, value in machine.items():
            facts[name] = list(dict.fromkeys([*facts.get(name, []), value]))
        for section in {row.section for row in new_rows if not row.skipped}:
            rows.pop((section, results.REMAINDER), None)  # run again since it broke off
        for row in new_rows:
            if not (row.skipped and (row.section, row.name) in rows):
                rows[row.section, row.name] = row
    return facts, list(rows.values())


def table(header: list[str], body: list[list[str]]) -> str:
    """A Markdown table, without the columns that are empty."""
    kept = [index for index in range(len(header)) if any(cells[index] for cells in body)]
    lines = [header, ["---"] * len(header), *body]
    return "\n".join("| " + " | ".join(escape(cells[index]) for index in kept) + " |" for cells in lines)


def escape(text: str) -> str:
    return re.sub(r"([\\|<>*`\[\]])", r"\\\1", " ".join(text.split()))


def section_table(rows: list[Row]) -> str:
    contenders = list(dict.fromkeys(name for row in rows for name in row.timings))
    labels = list(dict.fromkeys(figure.label for row in rows for figure in row.figures))
    body = []
    for row in rows:
        figures = {figure.label: figure_cell(figure) for figure in row.figures if not row.errors}
        times = [time_cell(row, name) for name in contenders]
        remark = "; ".join(filter(None, [row.skipped, *(f"failed: {error}" for error in row.errors)]))
        body.append([row.name, row.route, *times, *(figures.get(label, "") for label in labels), remark])
    return table(["case", "route", *contenders, *labels, "remark"], body)


def time_cell(row: Row, name: str) -> str:
    timing = row.timings.get(name)
    return "" if timing is None else f"{timing}{' (one run)' if timing.runs == 1 else ''}"


def figure_cell(figure: Figure) -> str:
    if figure.value is None:
        return "not measured" if figure.target else ""
    value = results.digits(figure.value) + figure.unit
    return f"{value} ({figure.target}: {figure.verdict})" if figure.target else value


def peer_wins(rows: list[Row]) -> list[list[str]]:
    wins = []
    for row in rows:
        if LIBRARY in row.timings and not row.errors:
            best = min(row.timings, key=lambda name: row.timings[name].seconds)
            if best != LIBRARY:
                wins.append([row.section, row.name, str(row.timings[LIBRARY]), best, str(row.timings[best])])
    return wins


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="RESULTS.json")
    parser.add_argument("--chart", type=Path, default=CHART, metavar="FILE", help="default: docs/performance.svg")
    args = parser.parse_args()
    try:
        facts, rows = merge(args.files)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")

    print(table(["fact", "value"], [[name, " / ".join(values)] for name, values in facts.items()]))
    for name, section in SECTIONS.items():
        if members := [row for row in rows if row.section == name]:
            print(f"\n### {section.title}\n\n{section_table(members)}")
    if wins := peer_wins([row for row in rows if row.section not in ("overhead", "small-arrays")]):
        print(f"\n### Where a peer wins\n\n{table(['section', 'case', LIBRARY, 'fastest', 'its time'], wins)}")

    try:
        from benchmarks.chart import draw

        draw(rows, "\n".join(" / ".join(facts.get(name, [])) for name in ("gpu", "cpu")), args.chart)
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"error: no chart was written: {error}\n")


if __name__ == "__main__":
    main()
