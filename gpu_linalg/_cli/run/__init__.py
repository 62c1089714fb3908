"""Run a Python script with this library's classes in place of statsmodels', scikit-learn's and glum's."""

import argparse
import atexit
import builtins
import itertools
import os
import runpy
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from gpu_linalg._cli.output import tell
from gpu_linalg._cli.run.fits import Fits
from gpu_linalg._fit.reporting import listeners
from gpu_linalg._install import install

_NOT_FOUND, _INTERRUPTED = 2, 130  # as from `python script.py`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [ARGUMENT ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module, as in `python -m`")
    parser.add_argument("script", metavar="SCRIPT", nargs=argparse.PARSER, help="followed by its own arguments")


def run(arguments: argparse.Namespace) -> int:
    """A script that exits by itself raises `SystemExit`."""
    words = arguments.script
    if words[0] == "--" and words[1:]:  # it ends the command's own options
        words = words[1:]
    target = words[0]
    if not arguments.module and (problem := _problem_with(Path(target))):
        tell("error", f"cannot run {target}: {problem}")
        return _NOT_FOUND
    install()
    _list_fits_at_exit()
    sys.argv = list(words)
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if arguments.module else Path(target).resolve().parent)
    try:
        if arguments.module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _run_file(Path(target).absolute())
    except (Exception, KeyboardInterrupt) as error:
        _show_as_python_would(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_file(script: Path) -> None:
    """`runpy` would take its `__main__` away again, which its threads and exit handlers may still need."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(script))
    vars(main).update(__file__=str(script), __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(compile(script.read_bytes(), script, "exec"), vars(main))


def _problem_with(script: Path) -> str:
    if script.suffix == ".ipynb":
        return "it is a notebook; call gpu_linalg.install() in its first cell"
    if script.is_dir():
        return "it is a folder; name a script in it, or use -m for a package"
    return "" if script.exists() else "there is no such file"


def _list_fits_at_exit() -> None:
    """By then the script's threads have ended too."""
    fits, process = Fits(), os.getpid()
    listeners.append(fits.add)
    atexit.register(lambda: fits.show() if os.getpid() == process else None)


def _show_as_python_would(error: BaseException) -> None:
    """Without the frames that started the script."""
    starters = (globals(), vars(runpy))
    frames = traceback.walk_tb(error.__traceback__)
    for _ in itertools.takewhile(lambda entry: any(entry[0].f_globals is each for each in starters), frames):
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    sys.excepthook(type(error), error, error.__traceback__)
