"""What the commands that run sections share: their arguments, and the head of their output."""

import argparse
import io
import math
import sys

from benchmarks.sections import SECTIONS


def parser(program: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog="sections:\n" + "\n".join(f"  {name:<16}{section.title}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def parse(parser: argparse.ArgumentParser, sections_help: str) -> argparse.Namespace:
    """Add the sections and `--scale` to the command's own arguments, and read them all."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="replace")
    parser.add_argument("sections", nargs="*", default=[], metavar="SECTION", help=sections_help)
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="multiply the sizes of the data by F")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if not 0 < args.scale < math.inf:
        parser.error(f"--scale must be a positive number, got {args.scale}")
    args.sections = list(dict.fromkeys(args.sections))
    return args


def print_facts(facts: dict[str, str]) -> None:
    for name, value in facts.items():
        print(f"{name:<11}{value}")
