"""How many cores this process can keep busy: those that it may run on, within the CPU quota of its container."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from gpu_linalg._loading import once

_affinity: Callable[[int], set[int]] | None = getattr(os, "sched_getaffinity", None)


def usable_cores() -> int:
    cores = len(_affinity(0)) if _affinity else os.cpu_count() or 1
    return min(cores, _own_quota() or cores)


@once
def _own_quota() -> int | None:
    return quota(Path("/"))


def quota(root: Path) -> int | None:
    """The tightest quota, in whole cores, of this process's control group and of those above it."""
    try:
        return min(filter(None, map(_quota_of, _groups(root))), default=None)
    except (OSError, ValueError):  # not Linux, or no /proc
        return None


def _groups(root: Path) -> Iterator[Path]:
    """The folders of those groups, in cgroup v1 and v2."""
    own: dict[str, PurePosixPath] = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for top, mount_point, kind, options in re.findall(mounts, _text(root / "proc/self/mountinfo"), re.MULTILINE):
        if kind in own and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container sees its own group at the mount point, whatever the host calls that group.
            path, top = own[kind], _unescaped(top)
            below = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
            for level in (below, *below.parents):
                yield root / _unescaped(mount_point).lstrip("/") / level


def _quota_of(group: Path) -> int | None:
    try:
        if (group / "cpu.max").exists():
            allowed, period = map(int, _text(group / "cpu.max").split())
        else:
            allowed, period = int(_text(group / "cpu.cfs_quota_us")), int(_text(group / "cpu.cfs_period_us"))
    except (OSError, ValueError):  # no quota at this level, which v2 calls "max"
        return None
    return math.ceil(allowed / period) if allowed > 0 and period > 0 else None


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _unescaped(field: str) -> str:
    """The table of mounts writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)
