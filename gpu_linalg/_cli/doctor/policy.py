"""The settings and their sources, even if some of them are bad."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_linalg._cli.doctor.findings import Finding
from gpu_linalg.diagnostics._text import size
from gpu_linalg.policy import Policy, PolicyError, set_policy
from gpu_linalg.policy._current import forget_policy, settings_with_sources
from gpu_linalg.policy._settings import values_of
from gpu_linalg.policy._sources import FIELD_OF_VARIABLE, PROFILE_VARIABLE, Setting, from_file
from gpu_linalg.policy._values import SETTINGS, is_unset, parse, unquoted


def _salvage() -> tuple[dict[str, Setting], list[Finding]]:
    """The settings without the bad variables, all of which are reported: the library stops at the first."""
    settings = {field: Setting(getattr(Policy(), field), "default") for field in SETTINGS}
    problems = []
    for name in (PROFILE_VARIABLE, *FIELD_OF_VARIABLE):
        if not is_unset(text := os.environ.get(name, "")):
            try:
                if field := FIELD_OF_VARIABLE.get(name):
                    settings[field] = Setting(parse(field, text, name), name)
                else:
                    settings |= from_file(unquoted(text))
            except PolicyError as error:
                problems.append(Finding(name, str(error), "problem", f"correct it, or: unset {name}"))
    return settings, problems


def _spelled(field: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if field == "memory_limit" and isinstance(value, int):
        return size(value)
    return f"{value:,.15g}" if isinstance(value, float) else str(value)


@contextmanager
def usable_policy() -> Iterator[tuple[dict[str, Setting], list[Finding]]]:
    """The settings and their findings. Inside the block, defaults stand in for bad values."""
    problems: list[Finding] = []
    try:
        settings = settings_with_sources()
    except PolicyError:
        settings, problems = _salvage()
        set_policy(Policy(**values_of(settings)))
    values = [
        Finding(field, f"{_spelled(field, settings[field].value)} ({settings[field].source})") for field in SETTINGS
    ]
    try:
        yield settings, problems + values
    finally:
        if problems:
            forget_policy()
