"""Every name, parameter and flag of a release still works. Each release has a folder here, named after its commit."""

import functools
import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

from gpu_linalg._cli import main

RELEASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*/api.json"))}


def over(names, entries):
    cases = [(release, entry) for release, api in RELEASES.items() for entry in entries(api).items()]
    return pytest.mark.parametrize(
        names, [pytest.param(*entry, id=f"{release}-{entry[0]}") for release, entry in cases]
    )


@over(("name", "released"), lambda api: {name: value for name, value in api.items() if name != "flags"})
def test_a_name_keeps_its_parameters(name, released):
    module_name, path = name.split(":")
    if module_name.endswith((".dask", ".glum")):
        pytest.importorskip(module_name.rpartition(".")[2])
    module = importlib.import_module(module_name)
    assert path.split(".")[0] in module.__all__
    found = functools.reduce(getattr, path.split("."), module)
    if released is None:
        return
    parameters = inspect.signature(found).parameters
    for position, (parameter, kind, default) in enumerate(released):
        now = parameters[parameter]
        assert now.kind.name == kind
        assert kind == "KEYWORD_ONLY" or kind == "VAR_KEYWORD" or list(parameters)[position] == parameter
        assert default is None or repr(now.default) == default
    added = [now for now in parameters.values() if now.name not in [parameter for parameter, *_ in released]]
    assert all(now.default is not now.empty for now in added), "an old call would lack an argument"


@over(("command", "flags"), lambda api: api["flags"])
def test_a_command_keeps_its_flags(command, flags, capsys):
    assert main([command, "--help"]) == 0
    assert set(flags) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
