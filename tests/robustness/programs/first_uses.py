"""What a process loads on first use is loaded whole, whatever forks and signal handlers do meanwhile."""

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
import warnings

import numpy as np

import gpu_linalg as gl
from gpu_linalg import nn

X = np.random.default_rng(0).integers(-4, 5, (4000, 80)).astype(float)


def use_everything():
    gram = gl.gram(X, out=np.empty((80, 80)))
    assert np.array_equal(gram, X.T @ X)
    assert np.allclose(gl.cho_solve(gl.cho_factor(gram), gram), np.eye(80))
    assert np.allclose(gl.solve_triangular(np.eye(80), gram), gram)
    assert np.allclose(gl.wls(np.c_[X[:, :3], X[:, 0]], X[:, 1], dependent="zero"), [0, 1, 0, 0])
    assert np.allclose(gl.wls(X[:, :3], X[:, 1], penalty=1e-9 * np.eye(3) + 1e-10), [0, 1, 0])
    assert nn.linear(np.zeros((2, 80)), gram, activation="gelu").max() == 0


class Watcher:
    """Hears of each import."""

    def __init__(self, on_import):
        self.on_import = on_import

    def find_spec(self, name, *_):
        self.on_import(name)


def no_import_in_the_callers_thread():
    from gpu_linalg import _loading

    exposed = []
    with tempfile.TemporaryDirectory() as folder:
        sys.meta_path.insert(0, Watcher(lambda name: _loading._current.has_lock or exposed.append(name)))
        with gl.policy_context(log=f"{folder}/log"):
            use_everything()
            with gl.testing.simulated_devices(2), gl.policy_context(mode="gpu", verify=1), gl.resident(X):
                use_everything()
    assert not exposed, exposed


def fork():
    importing = threading.Event()

    def linger(name):
        if name.startswith("scipy.linalg.") and not importing.is_set():
            importing.set()
            time.sleep(0.3)

    warnings.simplefilter("ignore", DeprecationWarning)  # forking beside threads is the point
    sys.meta_path.insert(0, Watcher(linger))
    thread = threading.Thread(target=gl.cholesky, args=(np.eye(3),))
    thread.start()
    assert importing.wait(60)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        use_everything()
        os._exit(0)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def _signal_during_the_import_of_scipy(handler):
    def interrupt(name):
        if name.startswith("scipy.linalg.") and not sent:
            sent.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1))
            time.sleep(0.1)

    sent = []
    signal.signal(signal.SIGUSR1, handler)
    sys.meta_path.insert(0, Watcher(interrupt))
    with contextlib.suppress(TimeoutError):
        gl.cholesky(np.eye(3))
    assert sent
    use_everything()


def calling_handler():
    _signal_during_the_import_of_scipy(lambda *_: use_everything())


def raising_handler():
    def time_out(*_):
        raise TimeoutError

    _signal_during_the_import_of_scipy(time_out)


if __name__ == "__main__":
    with gl.policy_context(mode="cpu"):
        globals()[sys.argv[1]]()
