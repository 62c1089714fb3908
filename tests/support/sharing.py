"""How the processes of `pytest -n` share one machine: its cores, and the turns of `exclusive` tests."""

import os

import pytest


def divide_cores(workers):
    """For processes yet to start. Each would otherwise spin a thread on every core, in BLAS and again in OpenMP."""
    from gpu_linalg._backends.host.pools import usable_cores

    share = usable_cores() // workers
    os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 1)))
    # Two at least, or the host's team of threads would go untested.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(max(share, 2)))


class Turns:
    """A plugin for each worker. Tests hold a file's lock together, and an exclusive test holds it alone."""

    def __init__(self, folder):
        self._gate, self._machine = (os.open(folder / name, os.O_CREAT | os.O_RDWR) for name in ("gate", "machine"))
        self._held = False

    # Outermost, so that waiting does not count towards a test's timeout.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        import fcntl

        if not self._held:
            # Whoever waits does so in the gate, so that later tests cannot keep an exclusive one waiting for ever.
            fcntl.flock(self._gate, fcntl.LOCK_EX)
            fcntl.flock(self._machine, fcntl.LOCK_EX if _is_exclusive(item) else fcntl.LOCK_SH)
            fcntl.flock(self._gate, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            # Exclusive neighbours may share a fixture of many gigabytes, which must not wait beside another worker's.
            self._held = _is_exclusive(item) and _is_exclusive(nextitem)
            if not self._held:
                fcntl.flock(self._machine, fcntl.LOCK_UN)


def _is_exclusive(item):
    return item is not None and item.get_closest_marker("exclusive") is not None
