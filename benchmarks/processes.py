"""Runs a benchmark function in a fresh process, for what an old one would distort: memory, imports, thread pools."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_PREFIX = "result: "


def stream(function: Callable[..., None], *arguments: Any, environment: dict[str, str] | None = None) -> Iterator[Any]:
    """Call `function(*arguments)` in a new interpreter, and yield each value that it passes to `send`."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            command(function, *arguments),
            cwd=_ROOT,
            env=os.environ | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as child,
    ):
        yield from received(child)
        if child.wait():
            errors.seek(0)
            ending = " | ".join(line.strip() for line in errors.readlines()[-6:] if line.strip("^~ \n"))
            raise ChildProcessError(f"{function.__name__} ended with status {child.returncode}: {ending}")


def command(function: Callable[..., None], *arguments: Any) -> list[str]:
    return [sys.executable, "-m", __spec__.name, function.__module__, function.__name__, json.dumps(arguments)]


def received(child: subprocess.Popen[str]) -> Iterator[Any]:
    return (json.loads(line.removeprefix(_PREFIX)) for line in child.stdout or () if line.startswith(_PREFIX))


def send(value: Any) -> None:
    print(_PREFIX + json.dumps(value), flush=True)


if __name__ == "__main__":
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))
