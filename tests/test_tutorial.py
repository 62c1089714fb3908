"""The tutorial's code runs, and the manual's links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.pages import blocks_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_tutorials_three_fits_agree_and_print_what_it_shows(capsys):
    page, names = ROOT / "docs" / "tutorial.md", {}
    exec("\n".join(blocks_of(page, "python")), names)
    theirs, fit = names["result"], names["fit"]
    order = [0, 4, 1, 2, 3]  # a formula puts its factors first
    for coefficients, errors in ((fit.coef, fit.std_errors), (names["beta"], names["std_errors"])):
        np.testing.assert_allclose(coefficients, theirs.params.iloc[order], atol=1e-8)
        np.testing.assert_allclose(errors, theirs.bse.iloc[order], rtol=1e-5)
    np.testing.assert_allclose(names["claims_a_year"], theirs.predict(names["newcomers"]), rtol=1e-7)
    _, table, record = blocks_of(page, "text")
    printed = capsys.readouterr().out
    assert table in printed
    assert record.partition("(")[0] in printed  # the reason depends on the cores


def test_the_readme_fits_its_table(capsys):
    exec(blocks_of(ROOT / "README.md", "python")[0], {})
    assert "region[south]" in capsys.readouterr().out


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_has_its_page_and_heading():
    linked, broken = set(), []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]+))?\)", prose):
            target = (page.parent / name).resolve() if name else page
            linked.add(target)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
    assert set(PAGES[1:]) <= linked
