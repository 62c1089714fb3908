"""A signal handler may run at any place in a call, and there raise anything or make a call of its own."""

import gc
import inspect
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._backends.host import pools, team
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._ops.cross import tiles
from gpu_linalg._run.device_route import DeviceRun
from tests.robustness.helpers import finishes, whole

X, BETA, FACTOR = whole(96, 8), whole(8), np.triu(np.sign(whole(8, 8)), 1) + np.eye(8)
TALL = whole(400, 12)
GRAM, TALL_GRAM = X.T @ X, TALL.T @ TALL
DEVICES = {"host": (), "one device": (2**20,), "two small devices": (12_000, 7000)}


def products(held, eta):
    gl.matmul(held, BETA, out=eta)
    return gl.gram(held), eta.numpy()


def borrowing(held, eta):
    with ExitStack() as stack:
        return (gl.gram(stack.enter_context(gl.resident(X))),)


# Each is given X and a vector, both resident, and comes with what it returns.
PROGRAMS = {
    "gram": (lambda *_: (gl.gram(TALL),), (TALL_GRAM,)),
    "solves": (lambda *_: (gl.cho_solve(gl.cho_factor(FACTOR.T @ FACTOR), FACTOR.T @ FACTOR @ BETA),), (BETA,)),
    "layer": (lambda *_: (nn.linear(X, FACTOR, activation="relu"),), (np.maximum(X @ FACTOR, 0),)),
    "residents": (products, (GRAM, X @ BETA)),
    "borrowing": (borrowing, (GRAM,)),
}


class Alarm(TimeoutError, ValueError, RuntimeError):
    """Of the types that code most often gets round."""


class Handler:
    """Acts once, at the first new one of the places where CPython runs handlers: in a new function, or back from C."""

    def __init__(self, act, seen):
        self.act, self.seen, self.place = act, seen, None

    def __call__(self, frame, event, argument):
        entering = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        place = frame.f_code, frame.f_lasti
        if (entering or event == "c_return") and not self.place and place not in self.seen:
            self.seen.add(place)
            if frame.f_code.co_filename != __file__ and not is_on_the_card(frame):
                self.place = f"{event} in {frame.f_code.co_qualname}, {frame.f_code.co_filename}:{frame.f_lineno}"
                self.act()


def is_on_the_card(frame):
    """The simulator keeps the main thread out of a command, and this thread only stands in for that one."""
    return any(outer.f_code.co_name == "_run_until" for outer, _ in traceback.walk_stack(frame))


def surroundings(blas):
    limits = [library.num_threads for library in blas.lib_controllers]
    return np.geterr(), np.getbufsize(), X.flags.writeable, limits, gl.get_policy()


def open_files():
    """Which ones, not how many: the collector may close what earlier tests left, at any time."""
    files = set()
    for descriptor in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # the listing's own is closed by now
            status = os.fstat(int(descriptor.name))
            files.add((descriptor.name, status.st_dev, status.st_ino))
    return files


@pytest.fixture(params=DEVICES)
def everywhere(request, monkeypatch, tmp_path):
    """Runs a program once for each place, with a handler that acts there. Both are given the same resident arrays."""
    memory, blas = DEVICES[request.param], ThreadpoolController()
    monkeypatch.setattr(pools, "cpu_threads", lambda: 3)
    monkeypatch.setattr(team, "THREAD_COST", 1000)
    monkeypatch.setattr(tiles, "INLINE_COST", 100_000)
    monkeypatch.setattr(tiles, "TILE_WIDTH", 128)
    lost = []  # Python itself drops what is raised in a finaliser
    seen = set()

    def sweep(program, expected, act, error=()):
        def checked():
            for result, value in zip(program(held, eta), expected, strict=True):
                np.testing.assert_array_equal(result, value)

        def handled(handler):
            before, files = surroundings(blas), open_files()
            lost.clear()
            sys.setprofile(handler)
            try:
                results = program(held, eta)
            except error:
                results = expected
            else:
                assert not (error and handler.place) or lost == [error], "the exception was swallowed"
            finally:
                sys.setprofile(None)
            assert all(map(np.array_equal, results, expected))
            if surroundings(blas) != before or open_files() - files:
                gc.collect()  # a handle that never reached its owner is closed by the collector
            assert surroundings(blas) == before
            assert not open_files() - files

        with ExitStack() as stack:
            if memory:
                stack.enter_context(gl.testing.simulated_devices(memory=memory))
            stack.enter_context(gl.policy_context(mode="gpu" if memory else "cpu", log=tmp_path / "log"))
            held, eta = stack.enter_context(gl.resident(X, copy=True)), stack.enter_context(gl.zeros(len(X)))
            for planned_again in (False, True):
                for _ in range(3):
                    checked()
                while True:
                    handler = Handler(lambda: act(held), seen)
                    try:
                        with gl.policy_context() if planned_again else ExitStack():
                            finishes(handled, handler, seconds=60)
                        with gl.diagnostics.capture() as records:
                            finishes(checked, seconds=60)
                        assert {record.route for record in records} == {"gpu" if memory else "cpu"}
                    except BaseException as failure:
                        failure.add_note(f"the handler ran at: {handler.place}")
                        stack.pop_all()  # closing could wait for the thread that hangs
                        raise
                    if not handler.place:
                        break

    def sweep_all(act, error=()):
        with monkeypatch.context() as patch:  # here, since pytest 8.0 sets a hook of its own once the fixtures are made
            patch.setattr(sys, "unraisablehook", lambda unraisable: lost.append(unraisable.exc_type))
            for program, expected in PROGRAMS.values():
                sweep(program, expected, act, error)
        assert len(seen) > 500

    return sweep_all


@pytest.mark.slow
def test_its_exception_arrives_and_leaves_nothing_behind(everywhere):
    def time_out(_):
        raise Alarm

    everywhere(time_out, Alarm)


@pytest.mark.slow
def test_it_may_call_the_library(everywhere):
    def call(held):
        with gl.policy_context(mode="auto", gemm_min_flops=0, xtwx_min_flops=0) if held.devices else ExitStack():
            np.testing.assert_array_equal(gl.gram(TALL), TALL_GRAM)
            np.testing.assert_array_equal(gl.gram(held), GRAM)
            with gl.resident(X) as again:
                np.testing.assert_array_equal(gl.matmul(again, FACTOR), X @ FACTOR)
        with gl.policy_context(mode="cpu"):
            np.testing.assert_array_equal(gl.gram(TALL), TALL_GRAM)

    everywhere(call)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.slow
@pytest.mark.usefixtures("no_collector")
def test_real_signals(route):
    x, pending, handled = whole(4000, 40), threading.Event(), []
    expected, main = x.T @ x, threading.get_ident()

    def handler(*_):
        with gl.policy_context(mode="auto", xtwx_min_flops=0):  # a tight card may have no room for two calls
            handled.append(np.array_equal(gl.gram(x), expected))
        if len(handled) % 2:
            raise Alarm

    def send(seconds):
        pending.wait()
        time.sleep(seconds)
        signal.pthread_kill(main, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        for turn in range(10):
            pending.clear()
            sender = threading.Thread(target=send, args=(0.002 + turn * 0.0007,))
            sender.start()
            with suppress(Alarm):
                pending.set()
                while len(handled) == turn:
                    assert np.array_equal(gl.gram(x), expected)
            sender.join()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert handled == [True] * 10
    with gl.diagnostics.capture() as records:
        np.testing.assert_array_equal(gl.gram(x), expected)
    assert records[0].route == ("gpu" if route.ordinals else "cpu")


@pytest.mark.parametrize("devices", ["0,0", "0,1"])
@pytest.mark.parametrize("step", ["free_memory", "allocate", "free"])
def test_no_other_worker_waits_for_the_driver_call_that_it_interrupts(step, devices, monkeypatch):
    """The handler needs that worker, which is inside its claim by then."""
    original, share, inside = getattr(Simulator, step), DeviceRun._fitted, threading.Event()
    callers, handled = [], []

    def interrupted(device, *arguments):
        outcome = original(device, *arguments)
        if threading.get_ident() in callers and not inside.is_set():
            inside.set()
            time.sleep(0.05)
            handled.append(gl.gram(taller[:-1]))
        return outcome

    def late(*arguments):
        if threading.get_ident() not in callers:
            inside.wait(0.2)
        return share(*arguments)

    def program():
        with gl.testing.simulated_devices(count=2), gl.policy_context(mode="gpu", devices=devices):
            gl.gram(whole(4000, 40))
            callers.append(threading.get_ident())
            monkeypatch.setattr(Simulator, step, interrupted)
            monkeypatch.setattr(DeviceRun, "_fitted", late)
            with gl.diagnostics.capture() as records:
                return gl.gram(taller), records

    taller = whole(5000, 50)
    result, records = finishes(program, seconds=30)
    np.testing.assert_array_equal(result, taller.T @ taller)
    np.testing.assert_array_equal(handled, [taller[:-1].T @ taller[:-1]])
    assert [len(record.devices) for record in records] == [2, 2]
