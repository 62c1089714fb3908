"""Every public function, class and method has a NumPy-style docstring that fits it, with examples that run."""

import dataclasses
import doctest
import functools
import importlib.util
import inspect
import re

import pytest

from tests.support.public import MODULES, exports

# Users catch or receive their objects, so they have no parameters to describe.
MADE_BY_THE_LIBRARY = {
    "Array",
    "Design",
    "DeviceError",
    "GlmFit",
    "PolicyError",
    "Record",
    "Resident",
    "SimulatedDevice",
    "Summary",
    "WlsFit",
}


def members_of(kind):
    """The public methods and properties that our own classes give it."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("gpu_linalg")]
    found = {name: getattr(kind, name) for base in ours for name in vars(base) if not name.startswith("_")}
    return {name: value for name, value in found.items() if is_method(value, name) or isinstance(value, property)}


def is_method(value, name):
    # scikit-learn adds `set_fit_request` and the like to every subclass.
    return inspect.isroutine(value) and not re.fullmatch(r"set_\w+_request", name)


@functools.cache
def documented():
    """Each public function, class and method, by the first name that it has."""
    names = {}
    for module, needed in MODULES.items():
        if needed and not importlib.util.find_spec(needed):
            continue
        for name, value in exports(module).items():
            names.setdefault(value, f"{module}.{name}")
            for member, method in members_of(value).items() if inspect.isclass(value) else ():
                if not isinstance(method, property):
                    names.setdefault(method, f"{module}.{name}.{member}")
    return {name: value for value, name in names.items()}


def sections_of(value):
    """The text under each heading, and the summary under ""."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.MULTILINE)
    return {"": summary} | dict(zip(parts[::2], parts[1::2], strict=True))


def names_in(section):
    """Its entries are the lines that are not indented, such as `a, b : array` or `**fields`."""
    entries = [line.partition(":")[0] for line in section.splitlines() if line[:1].strip()]
    return [name.strip() for entry in entries for name in entry.split(",")]


def parameters_of(value):
    starred = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = inspect.signature(value).parameters.values()
    return [starred.get(each.kind, "") + each.name for each in parameters if each.name != "self"]


each_name = pytest.mark.parametrize("name", documented())


@each_name
def test_the_sections_fit_the_signature(name):
    value = documented()[name]
    sections = sections_of(value)
    assert sections[""].strip()
    if value.__name__ in MADE_BY_THE_LIBRARY:
        return
    parameters = parameters_of(value)
    assert sorted(names_in(sections.get("Parameters", ""))) == sorted(parameters)
    assert not parameters or names_in(sections.get("Raises", "")), "what does a bad argument raise?"
    if not inspect.isclass(value) and inspect.signature(value).return_annotation not in (None, "None"):
        assert names_in(sections.get("Returns", "") + sections.get("Yields", "")), "what does it return?"


@pytest.mark.parametrize("name", [name for name, value in documented().items() if inspect.isclass(value)])
def test_each_attribute_is_described(name):
    kind = documented()[name]
    sections = sections_of(kind)
    attributes = [name for name, value in members_of(kind).items() if isinstance(value, property) and not value.__doc__]
    if dataclasses.is_dataclass(kind) and "Parameters" not in sections:
        attributes += [field.name for field in dataclasses.fields(kind)]
    assert set(attributes) <= set(names_in(sections.get("Attributes", "")))


@each_name
@pytest.mark.parametrize("machine", ["no card", pytest.param("card", marks=pytest.mark.gpu)])
def test_the_examples_run(name, machine, monkeypatch, tmp_path):
    """Each docstring's examples start with no names, so they hold their own imports."""
    monkeypatch.chdir(tmp_path)
    value = documented()[name]
    assert ">>>" in sections_of(value).get("Examples", "")
    examples = doctest.DocTestParser().get_doctest(inspect.cleandoc(value.__doc__), {}, name, name, 0)
    assert not any(example.options.get(doctest.SKIP) for example in examples.examples)
    report = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(examples, out=report.append)
    assert not outcome.failed, "".join(report)
