"""A call changes nothing that another thread can see, and another thread's calls change nothing for it."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import ThreadpoolController, threadpool_limits

import gpu_linalg as gl
from tests.support.samples import definite, normal


@contextmanager
def grams_in_another_thread():
    x, started, stop = normal(4000, 200), threading.Event(), threading.Event()

    def loop():
        with gl.policy_context(mode="cpu"):
            while not stop.is_set():
                gl.gram(x)
                started.set()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        assert started.wait(60)
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture(autouse=True)
def _two_threads_on_the_cpu():
    with threadpool_limits(2), gl.policy_context(mode="cpu", deterministic=True):
        yield


def test_thread_limits_are_what_other_code_set():
    blas = ThreadpoolController().select(user_api="blas")

    def limits():
        return {library.num_threads for library in blas.lib_controllers}

    before = limits()
    with grams_in_another_thread():
        for _ in range(30):
            assert limits() == before
            with blas.limit(limits=1):
                time.sleep(0.002)
                assert limits() <= {1}
    assert limits() == before


A, X, Y = definite(700, 700), normal(1500, 300), normal(1500)
CALLS = {
    "cholesky": lambda: gl.cholesky(A),
    "solve_triangular": lambda: gl.solve_triangular(A, A[:, :90]),
    "wls": lambda: gl.wls(X, Y),
    "SciPy's own": lambda: scipy.linalg.cholesky(A),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_bits_do_not_depend_on_another_threads_calls(name):
    alone = CALLS[name]()
    with grams_in_another_thread():
        for _ in range(3):
            np.testing.assert_array_equal(CALLS[name](), alone)
