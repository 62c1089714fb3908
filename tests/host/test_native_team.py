"""The threads in C, and the loops that they run."""

import _thread
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends.host import all_finite, native, native_finite, native_gram, pools, team
from gpu_linalg._ops.cross import host as cross
from gpu_linalg._ops.quadratic_diag import host as quadratic
from gpu_linalg._ops.quadratic_diag import host_loop
from tests.robustness.helpers import whole
from tests.support.layouts import (
    all_reversed,
    byte_swapped,
    c_order,
    c_window,
    every_other_row,
    f_order,
    f_window,
    unaligned,
)
from tests.support.routes import recorded
from tests.support.samples import normal

pytestmark = [
    pytest.mark.skipif(
        native.library() is None or bool(native.libraries.team_pools()),
        reason="needs the library of native loops, and a private instance of OpenBLAS",
    ),
    pytest.mark.usefixtures("four_threads"),
]

READABLE_LAYOUTS = c_order, f_order, every_other_row, c_window, f_window
NATIVE = "blocked native gemm"


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: True)


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(native, "LEAST_TASK_COST", 1000)
    monkeypatch.setattr(native, "ROUND_COST", 200_000)
    monkeypatch.setattr(native_gram, "LEAST_ROWS_PER_COLUMN", 1)


def small_numbers(*shape):
    """Their quadratic forms are exact in float32."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(float)


@pytest.mark.parametrize("rounds", ["as shipped", "short"])
@pytest.mark.parametrize("layout", READABLE_LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [2, 17, native_gram.WIDEST_FOR_TEAM])
def test_gram_counts_every_row_once(request, rounds, layout, dtype, p):
    if rounds == "short":
        request.getfixturevalue("short_rounds")
    for n in (1, 9, 250, 5003):
        x = layout(whole(n, p).astype(dtype))
        for weights in (None, whole(n).astype(dtype)):
            expected = x.T @ (x if weights is None else weights[:, None] * x)
            assert native_gram.suits_team(x, weights, x.dtype)
            assert_array_equal(np.tril(native_gram.gram_on_team(x, weights, x.dtype)), np.tril(expected))


@pytest.mark.parametrize("tasks", ["as shipped", "many"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", [*READABLE_LAYOUTS, all_reversed, unaligned])
@pytest.mark.parametrize(("n", "p"), [(4001, native_gram.WIDEST_FOR_TEAM + 1), (501, 128), (260, 250), (30, 256)])
def test_a_short_gram_counts_every_row_and_tile_once(monkeypatch, tasks, dtype, layout, n, p):
    if tasks == "many":
        monkeypatch.setattr(native, "LEAST_TASK_COST", 1000)
        monkeypatch.setattr(native_gram, "LEAST_ROWS_PER_COLUMN", 1)
        monkeypatch.setattr(native_gram, "PARTS_PER_THREAD", 20)
    x = small_numbers(n, p).astype(dtype)
    for weights in (None, small_numbers(n).astype(dtype), small_numbers(2 * n).astype(dtype)[::-2]):
        actual, record = recorded(gl.gram, layout(x), weights)
        assert (record.route, record.kernel, actual.dtype) == ("cpu", NATIVE, dtype)
        assert_array_equal(actual, x.T @ (x if weights is None else weights[:, None] * x))


@pytest.mark.parametrize("n", [3, 300])
def test_only_weights_bring_a_wider_gram_to_the_team(n):
    x, weights = small_numbers(n, native_gram.WIDEST_WEIGHTED), small_numbers(n)
    actual, record = recorded(gl.gram, x, weights)
    assert (record.route, record.kernel) == ("cpu", NATIVE)
    assert_array_equal(actual, x.T @ (weights[:, None] * x))
    assert recorded(gl.gram, x)[1].kernel != NATIVE


def test_a_long_gram_keeps_its_digits_in_float32(monkeypatch):
    monkeypatch.setattr(native, "LEAST_TASK_COST", 10**12)
    x = np.full((3_000_000, 2), 0.1, np.float32)
    actual, record = recorded(gl.gram, x, x[:, 0].copy())
    assert (record.route, record.kernel) == ("cpu", NATIVE)
    np.testing.assert_allclose(actual, len(x) * float(x[0, 0]) ** 3, rtol=1e-5)


def test_a_short_gram_has_the_same_bits_every_time_and_keeps_a_nan_in_its_column():
    x, weights = normal(1200, 250).copy(), normal(1200)
    x[700, 100] = np.nan
    first, is_its_own = gl.gram(x, weights), np.arange(250) == 100
    assert_array_equal(np.isnan(first), is_its_own | is_its_own[:, None])
    with ThreadPoolExecutor(8) as callers:
        for result in callers.map(lambda _: gl.gram(x, weights), range(32)):
            assert_array_equal(result, first)


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", READABLE_LAYOUTS)
@pytest.mark.parametrize("p", [1, 3, 4, 21, host_loop.WIDEST])
def test_quadratic_diag_gives_every_row_and_writes_nothing_beside(dtype, layout, p):
    for n in (1, 9, 250, 2003):
        x, space = layout(small_numbers(n, p).astype(dtype)), np.full(n + 2, np.nan, dtype)
        for a in (small_numbers(p, p), f_order(small_numbers(p, p)), all_reversed(small_numbers(p, p).astype(np.int8))):
            assert quadratic.quadratic_diag(x, a, space[1:-1]) == NATIVE
            assert_array_equal(space, [np.nan, *(x @ a * x).sum(axis=1), np.nan])


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_nan_stays_in_its_row_of_quadratic_diag(order):
    x = np.array(normal(9000, 21), order=order)
    x[4321, 17] = np.nan
    for _ in range(2):  # the second finds it in the buffers
        actual, record = recorded(gl.quadratic_diag, x, np.eye(21))
        assert (record.route, record.kernel) == ("cpu", NATIVE)
        assert list(np.flatnonzero(np.isnan(actual))) == [4321]


@pytest.mark.parametrize(
    ("layout", "result"), [(all_reversed, c_order), (unaligned, c_order), (np.int8, c_order), (c_order, all_reversed)]
)
def test_what_c_cannot_use_goes_to_the_python_team(layout, result, monkeypatch):
    monkeypatch.setattr(team, "SMALL_COPY", 0)
    x, a, out = layout(small_numbers(900, 7)), small_numbers(7, 7), result(np.zeros(900))
    assert quadratic.quadratic_diag(x, a, out) == "blocked gemm"
    assert_array_equal(out, (x @ a * x).sum(axis=1))


@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", [c_order, f_order, unaligned])
def test_one_entry_that_is_not_finite_is_found_wherever_it_lies(dtype, layout):
    limits = np.finfo(dtype)
    extremes = np.array([limits.max, limits.min, limits.smallest_subnormal, -0.0, 1.0], dtype)
    x = layout(np.resize(extremes, (21, 19)))
    assert native_finite.suits(x)
    assert native_finite.all_finite(x)
    for bad in (np.nan, -np.nan, np.inf, -np.inf):
        for at in np.ndindex(x.shape):
            good, x[at] = x[at], bad
            assert not native_finite.all_finite(x)
            x[at] = good


@pytest.mark.parametrize("layout", [c_order, f_order, c_window, all_reversed, byte_swapped, np.float16, np.complex64])
def test_a_large_array_is_searched_in_any_form(layout):
    x = layout(np.ones((801, 801)))
    assert all_finite(x)
    x[800, 799] = np.inf
    assert not all_finite(x)


@pytest.mark.usefixtures("short_rounds")
def test_many_callers_get_the_bits_of_one_that_has_no_helpers(monkeypatch):
    x, weights, run = normal(20_000, 12), normal(20_000), native.run
    with monkeypatch.context() as patch:
        patch.setattr(native, "run", lambda loop, work, cut: run(loop, work, cut._replace(threads=1)))
        alone = native_gram.gram_on_team(x, weights, x.dtype)
    with ThreadPoolExecutor(8) as callers:
        for result in callers.map(lambda _: native_gram.gram_on_team(x, weights, x.dtype), range(64)):
            assert_array_equal(result, alone)


@pytest.mark.usefixtures("short_rounds")
def test_an_interrupt_arrives_between_rounds(monkeypatch):
    rounds = []

    def checkpoint():
        rounds.append(None)
        if len(rounds) == 3:
            _thread.interrupt_main()

    monkeypatch.setattr(team, "checkpoint", checkpoint)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cross.gram(np.ones((100_000, 8)), None, np.empty((8, 8)))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(rounds) == 3


THREADS = """
import os, time
from pathlib import Path
import numpy as np
from gpu_linalg._backends.host import native_gram, pools

def helpers_after_a_call(threads):
    pools.cpu_threads = lambda: threads
    assert native_gram.gram_on_team(np.ones((400_000, 8)), None, np.dtype(float))[1, 0] == 400_000
    time.sleep(0.3)  # they name themselves
    tasks = [each for each in Path("/proc/self/task").iterdir() if (each / "comm").read_text() == "gpu_linalg-loop\\n"]
    assert all(os.sched_getaffinity(int(each.name)) == os.sched_getaffinity(0) for each in tasks)
    return len(tasks)

print(*map(helpers_after_a_call, (1, 4, 2)), flush=True)
if not os.fork():
    print(helpers_after_a_call(3), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_team_keeps_to_the_limit_is_bound_to_no_core_and_starts_anew_in_a_child():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", THREADS]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert (result.stdout, result.stderr) == ("0 3 3\n2\n", "")
