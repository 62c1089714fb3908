"""Show where a log's time went, and what would save some."""

import argparse
import json
from pathlib import Path

from gpu_linalg._cli.logs import add_log_argument, log_paths
from gpu_linalg._cli.output import tell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write one self-contained page, with plots")


def _check_page(page: Path) -> None:
    """`--html a.jsonl b.jsonl` is an easy slip, and must not cost a log."""
    if page.is_file():
        with page.open("rb") as file:
            start = file.read(64).lstrip()
        if start and not start.startswith(b"<") and (start[:1] in b"{\x1f" or page.suffix not in (".html", ".htm")):
            raise ValueError(f"--html would overwrite {page}, which is not an HTML page; name another file")


def _write_page(page: Path, text: str) -> None:
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ValueError(f"cannot write {page}: {error.strerror}") from error
    tell("wrote", str(page))


def run(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands neither wait for these nor need them.
    from gpu_linalg._cli.report import html, terminal
    from gpu_linalg.diagnostics._log_entries import CallEntry
    from gpu_linalg.diagnostics._log_reader import LogReader
    from gpu_linalg.diagnostics._plot_data import PlotData
    from gpu_linalg.diagnostics._report import Report

    page = arguments.html and arguments.html.expanduser()
    if page:
        _check_page(page)
    reader, report, plots = LogReader(log_paths(arguments)), Report(), PlotData()
    for entry in reader:
        if isinstance(entry, CallEntry):
            report.add_call(entry)
            if page:
                plots.add_call(entry)
        else:
            report.add_event(entry)
    for warning in reader.warnings:
        tell("warning", warning)
    result = report.result(reader.paths, reader.warnings)
    if page:
        _write_page(page, html.render(result, plots))
    if arguments.json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        terminal.show(result)
    return 0
