"""The profile file format: TOML with settings at the top level, and optional `[machine]` and `[rates]` tables."""

import codecs
import json
import os
import re
import sys
import tomllib
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpu_linalg._signals import reraise_if_from_handler, undisturbed
from gpu_linalg.policy._cost import LOWER_PRECISIONS, CpuCosts, GpuCosts, OpCosts, Rates, TypeCosts
from gpu_linalg.policy._errors import PolicyError, nearest
from gpu_linalg.policy._ops import RATED
from gpu_linalg.policy._values import SETTINGS, absolute_path, is_unset, parse

VERSION = 1
_LARGEST_FILE = 2**20  # a log or a data set, named by mistake, is not read whole
# The parser's time and memory grow with the square of a key's parts, and by a kilobyte with each table.
_DEEPEST = 16
_MOST_MARKS = 50_000
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){%d}""" % _DEEPEST)  # noqa: UP031
_TOO_DEEP = f"keys, tables and lists are nested over {_DEEPEST} deep."

_PACKAGE = Path(__file__).resolve().parent
# An editable install may leave a stale copy in site-packages, but this module then still runs from the checkout.
DATA_FOLDER = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1] / "policy"
DEFAULT_PATH = DATA_FOLDER / "default.toml"


class Profile(NamedTuple):
    path: Path
    settings: dict[str, object]  # in normal form; only those that the file gives
    machine: dict[str, object]  # where the rates were measured
    rates: Rates | None


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """Read and check a profile. Rates that it leaves out are the default profile's."""
    return _read(path, default_rates())


@cache
def default_profile() -> Profile:
    return _read(DEFAULT_PATH, None)


@cache
def default_rates() -> Rates:
    rates = default_profile().rates
    if rates is None:
        raise PolicyError(f"The default profile {str(DEFAULT_PATH)!r} has no rates. Reinstall gpu-linalg.")
    return rates


def _read(path: str | os.PathLike[str], fallback: Rates | None) -> Profile:
    try:
        absolute = absolute_path(path)
        document = undisturbed(lambda: _load(absolute))  # a signal handler's exception would leave the file open
        return _profile(absolute, document, fallback)
    except OSError as error:
        reraise_if_from_handler(error)
        raise PolicyError(f"The profile {os.fspath(path)!r} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        reraise_if_from_handler(error)
        raise PolicyError(f"In the profile {os.fspath(path)!r}: {error}") from None


def _load(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise PolicyError("the file is over 1 MiB, too large to be a profile.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # what Windows PowerShell's `>` writes
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise PolicyError("the file is not UTF-8 text.") from None
    return _parsed(text)


def _parsed(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise PolicyError(_TOO_DEEP)
    if sum(map(text.count, ".[{")) > _MOST_MARKS:
        raise PolicyError(f"the file has over {_MOST_MARKS:,} dots and opening brackets, too many for a profile.")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PolicyError(f"not valid TOML: {error}. Text needs quotes, as in mode = 'cpu'.") from None
    except RecursionError:
        raise PolicyError(_TOO_DEEP) from None
    if _is_deeper(document, _DEEPEST):
        raise PolicyError(_TOO_DEEP)
    return document


def _is_deeper(value: object, levels: int) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(levels == 0 or _is_deeper(member, levels - 1) for member in members)


def _profile(path: Path, document: dict[str, Any], fallback: Rates | None) -> Profile:
    version = document.get("version", VERSION)
    if type(version) is not int or version < 1:
        raise PolicyError(f"version={version!r} is not allowed. Use {VERSION}.")
    if version > VERSION:
        raise PolicyError(f"version {version} is newer than this release reads ({VERSION}). Upgrade gpu-linalg.")
    _table(document, "", ("version", "machine", "rates", *SETTINGS))
    settings = {
        # As in a variable, a small bare number in a file is not taken for bytes.
        field: parse(field, str(value) if type(value) is int else value)
        for field, value in document.items()
        if field in SETTINGS and not is_unset(value)
    }
    machine = _table(document.get("machine", {}), "machine")
    if misplaced := sorted(machine.keys() & SETTINGS.keys()):
        raise PolicyError(f"the setting {misplaced[0]} must stand above the first [table].")
    rates = _rates(document["rates"], path.stem, machine, fallback) if "rates" in document else None
    return Profile(path, settings, machine, rates)


def _table(value: object, where: str, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise PolicyError(f"{where}={value!r} is not allowed. Use a table, [{where}].")
    for key in value:
        if known is not None and key not in known:
            if key in SETTINGS:
                raise PolicyError(f"the setting {key} must stand above the first [table].")
            place = f" in [{where}]" if where else ""
            guess = nearest(key.lower().removeprefix("gpu_linalg_"), known)
            raise PolicyError(f"the key {key!r}{place} is unknown. Did you mean {guess}?")
    return value


def _amount(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= sys.float_info.max:
        unit = "" if where.endswith("_factor") else " of seconds"
        raise PolicyError(f"{where}={value!r} is not allowed. Use a finite number{unit}, 0 or more.")
    return float(value)


def _costs(value: object, where: str, names: tuple[str, ...], fallback: tuple[float, ...] | None) -> list[float]:
    given = (dict(zip(names, fallback, strict=True)) if fallback else {}) | _table(value, where, names)
    return [_amount(given.get(name), f"{where}.{name}") for name in names]


def _shifted(costs: OpCosts, gemm: OpCosts, own_gemm: OpCosts) -> OpCosts:
    """The costs of an operation that is a product and more, with another product in the place of `gemm`."""

    def shift(*routes: tuple[float, ...]) -> list[float]:
        return [max(cost + (own - product), 0.0) for cost, product, own in zip(*routes, strict=True)]

    cpu, gpu = shift(costs.cpu, gemm.cpu, own_gemm.cpu), shift(costs.gpu, gemm.gpu, own_gemm.gpu)
    return OpCosts(costs.op, CpuCosts(*cpu), GpuCosts(*gpu))


def _type_costs(table: dict[str, Any], dtype: str, machine: dict[str, Any], fallback: Rates | None) -> TypeCosts:
    base, ratio = fallback.types[dtype] if fallback else None, machine.get("float32_to_float64_ratio")
    # The default factors are for a card with fast float64, and would pass a slow one's handicap on to every type.
    if base and isinstance(ratio, int | float) and 2 < ratio < 2**20:
        base = base._replace(gpu_flop_factor=min(base.gpu_flop_factor, 1 / ratio))
    return TypeCosts(*_costs(table.get(dtype, {}), f"rates.{dtype}", TypeCosts._fields, base))


def _rates(value: object, stem: str, machine: dict[str, Any], fallback: Rates | None) -> Rates:
    table = _table(value, "rates", ("name", "cpu_threads", "startup_seconds", *RATED, *LOWER_PRECISIONS))
    name = table.get("name", stem)
    if not isinstance(name, str) or not name.isprintable():
        raise PolicyError(f"rates.name={name!r} is not allowed. Use printable text.")
    threads = table.get("cpu_threads", fallback and fallback.cpu_threads)
    if type(threads) is not int or not 1 <= threads <= 2**20:
        raise PolicyError(f"rates.cpu_threads={threads!r} is not allowed. Use a number of threads, 1 or more.")
    startup = _amount(table.get("startup_seconds", fallback and fallback.startup_seconds), "rates.startup_seconds")
    fallback = fallback and fallback.on_threads(threads)
    measured = {costs.op for costs in fallback.costs} if fallback else {"gemm"}
    costs: dict[str, OpCosts] = {}
    for op in RATED:
        if op in table or op in measured:
            routes = _table(table.get(op, {}), f"rates.{op}", ("cpu", "gpu"))
            base = fallback.of(op) if fallback else None
            if base and fallback and RATED[op].extends_gemm:
                base = _shifted(base, fallback.of("gemm"), costs["gemm"])
            cpu = _costs(routes.get("cpu", {}), f"rates.{op}.cpu", CpuCosts._fields, base.cpu if base else None)
            gpu = _costs(routes.get("gpu", {}), f"rates.{op}.gpu", GpuCosts._fields, base.gpu if base else None)
            costs[op] = OpCosts(op, CpuCosts(*cpu), GpuCosts(*gpu))
    types = {dtype: _type_costs(table, dtype, machine, fallback) for dtype in LOWER_PRECISIONS}
    return Rates(name=name, cpu_threads=threads, startup_seconds=startup, costs=tuple(costs.values()), types=types)


def profile_text(rates: Rates, machine: Mapping[str, str | float]) -> str:
    """A profile that `read_profile` turns back into exactly these rates."""
    tables: dict[str, Mapping[str, str | float]] = {
        "machine": machine,
        "rates": {"name": rates.name, "cpu_threads": rates.cpu_threads, "startup_seconds": rates.startup_seconds},
    }
    tables |= {f"rates.{dtype}": costs._asdict() for dtype, costs in rates.types.items()}
    for op, cpu, gpu in rates.costs:
        tables |= {f"rates.{op}.cpu": cpu._asdict(), f"rates.{op}.gpu": gpu._asdict()}
    lines = [f"version = {VERSION}"]
    for title, table in tables.items():
        lines += ["", f"[{title}]"]
        for key, value in table.items():
            lines.append(f"{key if key.isascii() and key.isidentifier() else _literal(key)} = {_literal(value)}")
    return "\n".join(lines) + "\n"


def _literal(value: str | float) -> str:
    # JSON's strings and finite numbers are TOML's too, except that TOML also wants DEL escaped.
    return json.dumps(value, ensure_ascii=False, allow_nan=False).replace("\x7f", "\\u007f")
