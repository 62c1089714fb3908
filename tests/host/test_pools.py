"""Reading the user's thread limits, and keeping the team's calls on their threads without disturbing them."""

import os
import subprocess
import sys
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpu_linalg._backends.host import cores, cpu_threads, libraries, pools, team


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(cores, "_affinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "_own_quota", lambda: None)


@pytest.fixture
def real_pools():
    if not (pools.numpy_pools() and pools.scipy_pools()):
        pytest.skip("threadpoolctl cannot control this BLAS")


def one_pool(monkeypatch, *, per_thread):
    """NumPy and SciPy on one library of 6 threads, as conda installs them."""
    limits = threading.local()
    limit = (lambda count: setattr(limits, "count", count)) if per_thread else None
    pool = pools.Pool("libblas", lambda: getattr(limits, "count", 6), limit)
    monkeypatch.setattr(pools, "_pools_of", lambda _: (pool,))
    monkeypatch.setattr(libraries, "_private_openblas", lambda: None)
    return pool


def output_of(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout.strip()


@pytest.mark.usefixtures("real_pools")
@pytest.mark.parametrize("limit", [1, 2])
def test_threadpoolctl_is_obeyed(limit):
    with threadpool_limits(limit):
        assert cpu_threads() == limit


@pytest.mark.usefixtures("real_pools")
def test_the_teams_blas_is_on_one_thread_whatever_the_user_sets():
    barrier, seen = threading.Barrier(2), []

    def task(_):
        barrier.wait(30)
        if private := libraries._private_openblas():
            seen.append(pools.exported(private, "openblas_get_num_threads")())
        seen.extend(pool.read() for pool in libraries.team_pools())

    if not all(pool.limit_this_thread for pool in libraries.team_pools()):
        pytest.skip("this BLAS cannot be kept on one thread")
    with threadpool_limits(2):
        team.run(task, 2, 2, uses_blas=True)
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
    assert set(seen) == {1}


def test_affinity_is_obeyed(monkeypatch):
    one_pool(monkeypatch, per_thread=False)
    monkeypatch.setattr(cores, "_affinity", lambda _: {3, 5})
    assert cpu_threads() == 2


def test_a_limit_for_one_thread_is_set_in_the_teams_threads_alone(monkeypatch):
    pool, barrier, seen = one_pool(monkeypatch, per_thread=True), threading.Barrier(3), {}

    def task(_):
        barrier.wait(30)
        seen[threading.get_ident()] = pool.read()

    team.run(task, 3, 3, uses_blas=True)
    assert list(seen.values()) == [1, 1, 1]
    assert threading.get_ident() not in seen
    assert pool.read() == 6


def test_the_caller_works_alone_where_a_limit_would_bind_the_process(monkeypatch):
    one_pool(monkeypatch, per_thread=False)
    seen = []
    team.run(lambda _: (time.sleep(0.002), seen.append(threading.get_ident())), 8, 4, uses_blas=True)
    assert seen == [threading.get_ident()] * 8


@pytest.mark.slow
def test_a_system_that_cannot_load_from_memory_still_computes():
    code = "import numpy as np, gpu_linalg as gl; from gpu_linalg._backends.host import libraries\n"
    code += "libraries._CLOSE_ON_EXEC = -1\n"  # flags that the kernel refuses
    code += "print(gl.gram(np.ones((60_000, 40)))[1, 0], gl.cholesky([[4.0]])[0, 0], libraries._private_openblas())"
    assert output_of(code) == b"60000.0 2.0 None"


@pytest.mark.slow
def test_a_python_without_memfd_create_gets_the_same_blas():
    code = "import os; vars(os).pop('memfd_create', None); from gpu_linalg._backends.host import libraries\n"
    code += "print(libraries._private_openblas() is None)"
    assert output_of(code) == str(libraries._private_openblas() is None).encode()


@pytest.mark.slow
@pytest.mark.parametrize("names", [["OMP_NUM_THREADS"], ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]], ids="+".join)
def test_the_environment_is_obeyed_without_importing_scipy(names):
    if "OMP_NUM_THREADS" not in names and any(pool.openblas and pool.limit_this_thread for pool in pools.numpy_pools()):
        pytest.skip("OpenBLAS on OpenMP reads only OpenMP's variable")
    code = "import sys; from gpu_linalg._backends import host; print(host.cpu_threads(), 'scipy' in sys.modules)"
    assert output_of(code, **dict.fromkeys(names, "1")) == b"1 False"


@pytest.mark.parametrize(("value", "expected"), [("3", 3), (" 4,2", 4), ("0", 64), ("", 64), ("many", 64)])
def test_the_environment_decides_where_blas_cannot_be_asked(monkeypatch, value, expected):
    monkeypatch.setattr(pools, "_pools_of", lambda _: ())
    monkeypatch.setattr(pools, "_environment_limit", pools._environment_limit.__wrapped__)
    for name in pools.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert cpu_threads() == expected
