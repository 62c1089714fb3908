"""Each case needs a process that has loaded nothing yet."""

import os

import pytest

from tests.robustness.helpers import run_program


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
@pytest.mark.parametrize("case", ["no_import_in_the_callers_thread", "fork", "calling_handler", "raising_handler"])
def test_first_use(case):
    run_program("first_uses", case)
