"""Time gpu_linalg beside NumPy, SciPy, tabmat, CuPy, PyTorch and nvmath, and check every result.

Times are medians of n runs. A ratio above 1 means that gpu_linalg was faster. A peer marked √w uses syrk on √w·X, which
is right only for weights that are not negative: its ratio is shown, and targets are judged on forms that take any sign.
The exit status is 1 if a row failed; a missed target is only reported.
"""

import argparse
import io
import math
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks import machine, results, sections
from benchmarks.bench import Bench
from benchmarks.results import Row
from benchmarks.sections import SECTIONS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:<16}{section.title}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="what to run (everything)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the results here, rewritten after every row")
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="multiply the sizes of the data by F")
    parser.add_argument(
        "--no-peers", action="store_true", help="time the library alone, and on two cores only if named"
    )
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if not 0 < args.scale < math.inf:
        parser.error(f"--scale must be a positive number, got {args.scale}")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {str(args.json)!r}")
    args.sections = args.sections or [name for name in SECTIONS if not (args.no_peers and SECTIONS[name].pinned)]
    return args


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="replace")
    args = parse_arguments()
    facts = machine.describe() | {"scale": f"{args.scale:g}"}
    for name, value in facts.items():
        print(f"{name:<11}{value}")
    rows: list[Row] = []

    def report(row: Row) -> None:
        rows.append(row)
        print(row)
        if args.json:
            results.save(args.json, facts, rows)

    bench = Bench(args.scale, not args.no_peers, report)
    start = time.perf_counter()
    for name in dict.fromkeys(args.sections):
        print(f"\n== {name}: {SECTIONS[name].title} (at {time.perf_counter() - start:.0f} s)")
        sections.run(bench, name)

    counts = Counter(row.status for row in rows)
    print(f"\n{len(rows)} rows in {time.perf_counter() - start:.0f} s: ", end="")
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    for row in rows:
        if row.status in ("missed", "failed"):
            print(f"  {row.status}: {row.section}, {row.name}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
