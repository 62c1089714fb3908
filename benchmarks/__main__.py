"""Time gpu_linalg beside NumPy, SciPy, tabmat, CuPy, PyTorch and nvmath, and check every result.

Times are medians of n runs. A ratio above 1 means that gpu_linalg was faster. A peer marked √w uses syrk on √w·X, which
is right only for weights that are not negative: its ratio is shown, and targets are judged on forms that take any sign.
The exit status is 1 if a row failed; a missed target is only reported.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks import machine, options, results, sections
from benchmarks.bench import Bench
from benchmarks.results import Row
from benchmarks.sections import SECTIONS


def parse_arguments() -> argparse.Namespace:
    parser = options.parser("python -m benchmarks", __doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the results here, rewritten after every row")
    parser.add_argument(
        "--no-peers", action="store_true", help="time the library alone, and on two cores only if named"
    )
    args = options.parse(parser, "what to run (everything)")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {str(args.json)!r}")
    args.sections = args.sections or [
        name for name in SECTIONS if not (args.no_peers and SECTIONS[name].process == "pinned")
    ]
    return args


def main() -> int:
    args = parse_arguments()
    facts = machine.describe() | {"scale": f"{args.scale:g}"}
    options.print_facts(facts)
    rows: list[Row] = []

    def report(row: Row) -> None:
        rows.append(row)
        print(row)
        if args.json:
            results.save(args.json, facts, rows)

    bench = Bench(args.scale, not args.no_peers, report)
    start = time.perf_counter()
    for name in args.sections:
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
