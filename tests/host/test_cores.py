"""A container's CPU quota: reading it, and keeping to it."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.cuda.link import link_for
from gpu_linalg._backends.host import cores, cpu_threads, libraries, pools
from tests.support.checks import check
from tests.support.routes import HOST
from tests.support.samples import definite, normal

V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "35 25 0:31 {} /sys/fs/cgroup/cpu,cpuacct ro,nosuid master:12 - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "36 25 0:32 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"


def v1_files(group, quota):
    return {f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000"}


MACHINES = {
    "v2": ("0::/", V2, {"cpu.max": "400000 100000"}, 4),
    "v2, no quota": ("0::/", V2, {"cpu.max": "max 100000"}, None),
    "v2, part of a core": ("0::/", V2, {"cpu.max": "5000 100000"}, 1),
    "v2, rounded up": ("0::/", V2, {"cpu.max": "125000 50000"}, 3),
    "v2, a tighter parent": (
        "0::/pods/a:b/c",
        V2,
        {"pods/cpu.max": "300000 100000", "pods/a:b/cpu.max": "max 100000", "pods/a:b/c/cpu.max": "800000 100000"},
        3,
    ),
    "v2, another's quota": ("0::/a", V2, {"b/cpu.max": "100000 100000"}, None),
    "v2, a space in the mount": ("0::/", V2.replace("/cgroup ", r"/cgroup/a\040b "), {"a b/cpu.max": "2 1"}, 2),
    "v1, in Docker": ("4:cpu,cpuacct:/docker/1f", V1.format("/docker/1f"), v1_files(".", "200000"), 2),
    "v1, no quota": ("4:cpu,cpuacct:/", V1.format("/"), v1_files(".", "-1"), None),
    "v1 beside v2, a tighter parent": (
        "4:cpu,cpuacct:/job/step\n3:cpuset:/other\n0::/session",
        "\n".join([CPUSET, V1.format("/"), V2.replace("/cgroup ", "/cgroup/unified ")]),
        v1_files("job", "600000") | v1_files("job/step", "-1") | v1_files("other", "100000"),
        6,
    ),
    "unreadable": ("0::/", V2, {"cpu.max": "?"}, None),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_quota_is_read(tmp_path, name):
    groups, mounts, limits, expected = MACHINES[name]
    files = {f"sys/fs/cgroup/{path}": text for path, text in limits.items()}
    for path, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert cores.quota(tmp_path) == expected


def test_a_system_without_control_groups_has_none(tmp_path):
    assert cores.quota(tmp_path) is None


@pytest.fixture
def four_of_64(monkeypatch):
    libraries.team_pools()
    monkeypatch.setattr(cores, "_affinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "_own_quota", lambda: 4)
    monkeypatch.setattr(pools, "_pools_of", lambda _: (pools.Pool("libblas", lambda: 64, lambda _: None),))


@pytest.mark.usefixtures("four_of_64")
def test_threads_and_predictions_follow_it(monkeypatch):
    def foreseen():
        with gl.testing.simulated_devices(), gl.policy_context():
            return gl.explain(gl.gram, np.broadcast_to(1.0, (1_000_000, 256)))

    assert (cpu_threads(), link_for(1).threads) == (4, 4)
    within = foreseen()
    monkeypatch.setattr(cores, "_own_quota", lambda: None)
    assert within.machine.cpu_threads == 4
    assert within.predicted["cpu"] > 4 * foreseen().predicted["cpu"]


@pytest.mark.usefixtures("four_of_64")
def test_the_team_does_the_work_of_a_blas_that_overlooks_it():
    with HOST.active():
        assert check(HOST, gl.matmul, normal(300, 200), normal(200, 400)).kernel == "blocked gemm"
        assert check(HOST, gl.crossprod, normal(3000, 64), normal(3000)).kernel == "blocked gemv"
        assert check(HOST, gl.cholesky, definite(800, 800)).kernel == "potrf in blocks"
