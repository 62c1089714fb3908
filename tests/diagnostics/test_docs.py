"""Keeps the lists in docs/diagnostics.md complete, and free of what no longer exists."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from gpu_linalg.diagnostics import Record
from gpu_linalg.diagnostics._log_entries import EVENT_KINDS
from gpu_linalg.diagnostics._reasons import MEANINGS
from gpu_linalg.diagnostics._report import Report
from gpu_linalg.policy._facts import Machine, Work
from tests.diagnostics.samples import line

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
RECORD_FIELDS = {field.name for field in dataclasses.fields(Record)} | {"detail"}


def section(heading):
    return re.search(rf"^#+ {re.escape(heading)}.*?(?=^#+ |\Z)", PAGE, re.MULTILINE | re.DOTALL)[0]


def names(text):
    return set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("Record fields", RECORD_FIELDS),
        ("Fields of `work`", Work._fields),
        ("Fields of `machine`", Machine._fields),
        ("Reason codes", MEANINGS),
        ("Fields of every line", json.loads(line()).keys() - RECORD_FIELDS),
        ("Events", EVENT_KINDS),
    ],
)
def test_a_table_lists_exactly_what_exists(heading, expected):
    first_column = re.findall(r"^\|([^|]*)\|", section(heading), re.MULTILINE)
    assert names("".join(first_column)) == set(expected)


def test_every_kind_of_event_that_is_sent_is_known():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "gpu_linalg").rglob("*.py"))
    sent = set(re.findall(r'\bevent\(\s*"(\w+)"', source))
    assert "library" in sent
    assert sent <= set(EVENT_KINDS)


def test_the_keys_of_the_json_report_are_listed():
    assert Report().result([], []).keys() <= names(section("`gpu-linalg report"))


def test_the_example_prints_what_it_says(capsys):
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    exec(example, {})
    assert f"# {capsys.readouterr().out.splitlines()[0]}\n" in example
