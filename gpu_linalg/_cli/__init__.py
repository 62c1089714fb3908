"""The `gpu-linalg` command."""

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from gpu_linalg import __version__
from gpu_linalg._cli import calibrate, doctor, explain, report, run, tune
from gpu_linalg._cli.output import tell

# Each has `add_arguments(parser)` and `run(arguments) -> int`, and its docstring is its help.
# To fail, `run` raises: the exception's message is the one line that the user sees.
COMMANDS: dict[str, ModuleType] = {
    "run": run,
    "doctor": doctor,
    "explain": explain,
    "calibrate": calibrate,
    "report": report,
    "tune": tune,
}

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for these signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell("error", f"{message} (see `{self.prog} --help`)")
        raise SystemExit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpu-linalg", description="Speed up a script, and see where its calls run and why.")
    parser.add_argument("--version", action="version", version=f"gpu-linalg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def _show_warning(message: Warning | str, *origin: object, **options: object) -> None:
    """A command's user has no line of code to be pointed at."""
    tell("warning", str(message))


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if arguments.command == "run":  # the script has the warnings and the streams as Python would give them
        return run.run(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold letters that the console lacks
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        status: int = COMMANDS[arguments.command].run(arguments)
    return status


def _drop_pending_output() -> None:
    """Python flushes standard output at exit, and would report the same failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        status = _run(argv)
        if not sys.stdout.closed:  # by a script
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_pending_output()
        return _PIPE_CLOSED
    except Exception as error:
        expected = isinstance(error, ValueError | OSError | RuntimeError) and str(error)
        tell("error", expected or f"{type(error).__name__}: {error}")
        _drop_pending_output()
        return 1
    return status
