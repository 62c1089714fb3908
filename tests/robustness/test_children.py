"""Forked and spawned processes, and the end of the process."""

import pytest

from tests.robustness.helpers import KINDS, run_program


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_forks_use_the_cpu_spawned_workers_the_gpu_and_exit_is_silent(kind):
    run_program("children", kind)
