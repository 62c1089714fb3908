"""Importing the packages of an extra, with the command that installs them if that fails."""

import importlib
import re
from collections.abc import Sequence
from types import ModuleType


def remedy_for(requirements: Sequence[str]) -> str:
    return "Run: pip install " + " ".join(f'"{requirement}"' for requirement in requirements)


def import_for(extra: str, name: str, requirements: Sequence[str]) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
        message = f"gpu_linalg.{extra} needs {name}, which cannot be imported ({error}). {remedy_for(requirements)}"
        raise kind(message, name=name) from error


def is_within(version: str, first: str, end: str) -> bool:
    """From the first release, up to but without the second."""
    return _release(first) <= _release(version) < _release(end)


def _release(version: str) -> tuple[int, ...]:
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()
