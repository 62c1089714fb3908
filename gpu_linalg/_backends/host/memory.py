"""How much memory this process could ever have."""

import functools
import os
from contextlib import suppress
from pathlib import Path

from gpu_linalg._signals import undisturbed

_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def host_memory() -> int | None:
    """The machine's, or its container's if that is less. None where the system does not say."""
    return undisturbed(_least_limit)


def _least_limit() -> int | None:
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min([limit for limit in limits if limit > 0], default=None)
