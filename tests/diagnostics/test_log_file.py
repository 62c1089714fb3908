import dataclasses
import json
import math
import os
import subprocess
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg.diagnostics import Record, _log_file, summary
from gpu_linalg.diagnostics._emit import Emitter, event
from tests.diagnostics.samples import line, record, strict_lines

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and processes")


def emit(log, elapsed=1.0, **fields):
    Emitter(record(**fields), str(log)).emit(elapsed)


def run_python(code, *arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=root, capture_output=True, check=True)


def test_a_line_holds_the_record_and_its_origin(tmp_path):
    log = tmp_path / "new" / "folder" / "log.jsonl"
    before = time.time()
    here = sys._getframe().f_lineno + 1
    Emitter(record(), str(log)).emit(1.25e-7)
    (logged,) = strict_lines(log)
    assert {field.name for field in dataclasses.fields(Record)} <= logged.keys()
    assert (logged["version"], logged["kind"], logged["pid"]) == (1, "call", os.getpid())
    assert (logged["file"], logged["line"], logged["elapsed"]) == (__file__, here, 1.25e-7)
    assert (logged["detail"], logged["work"]) == (record().detail, record().work._asdict())
    assert before - 1e-3 <= logged["time"] <= time.time() + 1e-3


def test_every_step_of_a_fit_has_the_users_line(tmp_path):
    log, x = tmp_path / "log", np.random.default_rng(0).normal(size=(50, 3))
    with gl.policy_context(mode="cpu", log=log):
        here = sys._getframe().f_lineno + 1
        gl.wls(np.c_[x, x[:, 0]], x[:, 1], dependent="zero")
    calls = [logged for logged in strict_lines(log) if logged["kind"] == "call"]
    assert "qr" in [call["op"] for call in calls]
    assert {(call["file"], call["line"], call["route"]) for call in calls} == {(__file__, here, "cpu")}


def test_awkward_values_stay_strict_json(tmp_path):
    log, error = tmp_path / "log", 'ValueError: "größe"\n\udcff'
    emit(log, np.float64(0.5), thresholds={"xtwx_min_flops": math.inf}, stripes=np.int64(3), error=error)
    (logged,) = strict_lines(log)
    assert float(logged["thresholds"]["xtwx_min_flops"]) == math.inf
    assert (logged["elapsed"], logged["stripes"], logged["error"]) == (0.5, 3, error)


def test_a_librarys_version_does_not_hide_that_of_the_format(tmp_path):
    event("library", "cuBLAS loaded", log=str(tmp_path / "log"), name="cublas", loaded=True, version=130000)
    (logged,) = strict_lines(tmp_path / "log")
    assert (logged["version"], logged["kind"], logged["library_version"]) == (1, "library", 130000)


def test_the_log_can_be_stderr(capsys):
    emit("stderr")
    printed = capsys.readouterr()
    assert (printed.out, json.loads(printed.err)["op"]) == ("", "xtwx")


@pytest.mark.slow
def test_nothing_is_printed_unless_asked():
    code = """
from gpu_linalg.diagnostics._emit import Emitter, event
from tests.diagnostics.samples import record
Emitter(record(), "off").emit(1)
event("library", "did not load", log="off", name="cublas", loaded=False, version=None)
"""
    done = run_python(code)
    assert done.stdout == done.stderr == b""


def test_a_cut_off_line_does_not_swallow_the_next(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(fragment := line()[:100])
    emit(log, 7)
    cut, whole = log.read_bytes().splitlines()
    assert (cut, json.loads(whole)["elapsed"]) == (fragment, 7)


@posix_only
def test_a_rotated_log_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(_log_file, "_RECHECK_SECONDS", 0)
    log = tmp_path / "log"
    emit(log, 1)
    old = log.rename(tmp_path / "log.1")
    emit(log, 2)
    assert [[each["elapsed"] for each in strict_lines(path)] for path in (old, log)] == [[1], [2]]


DAEMON = """
import os, sys
import numpy as np
import gpu_linalg as gl

log, own, mode, seconds = sys.argv[1:]
gl.diagnostics._log_file._RECHECK_SECONDS = float(seconds)
with gl.policy_context(log=log, mode="cpu"):
    gl.gram(np.eye(2))
    os.closerange(3, 256)
    files = [open(own, mode) for _ in range(8)] if mode else []
    gl.gram(np.eye(2))
for number in range(10):  # these push the first log out
    with gl.policy_context(log=f"{log}.{number}"):
        gl.gram(np.eye(2))
for file in files:
    assert os.path.samestat(os.fstat(file.fileno()), os.stat(own))
"""


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    ("name", "mode", "seconds"), [("own", "w", "0"), ("own", "a", "60"), ("own", "", "60"), ("log", "r", "0")]
)
def test_a_daemons_own_files_are_neither_written_nor_closed(tmp_path, name, mode, seconds):
    (tmp_path / "own").touch()
    assert run_python(DAEMON, str(tmp_path / "log"), str(tmp_path / name), mode, seconds).stderr == b""
    assert [each["kind"] for each in strict_lines(tmp_path / "log")] == ["call", "call"]
    assert (tmp_path / "own").read_bytes() == b""


def test_many_logs_do_not_use_up_descriptors(tmp_path):
    for number in [*range(50), 0]:
        emit(tmp_path / str(number))
    assert len(_log_file._files) <= 8
    assert len(strict_lines(tmp_path / "0")) == 2


@pytest.mark.parametrize("kind", ["folder", "under a file", "null byte", pytest.param("unread pipe", marks=posix_only)])
def test_an_unwritable_log_warns_once(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(_log_file, "_RETRY_SECONDS", 0)
    (tmp_path / "file").touch()
    log = {"folder": tmp_path, "under a file": tmp_path / "file" / "log", "null byte": tmp_path / "a\0b"}.get(kind)
    if log is None:
        os.mkfifo(log := tmp_path / "pipe")
    with pytest.warns(RuntimeWarning, match="cannot write its log") as caught:  # noqa: PT031
        emit(log)
        emit(log)
    assert [warning.filename for warning in caught] == [__file__]
    assert summary().calls == 2


def test_an_unwritable_log_is_no_error_even_when_warnings_are(tmp_path):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        emit(tmp_path)
    assert "cannot write its log" in str(shown[0].message)


def test_logging_resumes_when_the_log_becomes_writable(tmp_path, monkeypatch):
    monkeypatch.setattr(_log_file, "_RETRY_SECONDS", 0)
    (log := tmp_path / "log").mkdir()
    with pytest.warns(RuntimeWarning):
        emit(log, 1)
    log.rmdir()
    emit(log, 2)
    assert [each["elapsed"] for each in strict_lines(log)] == [2]


SHARING = """
import os, sys, threading
from gpu_linalg.diagnostics import summary
from gpu_linalg.diagnostics._emit import Emitter
from tests.diagnostics.samples import record

emitter = Emitter(record(error="long " * 1000), sys.argv[1])

def start_writers():
    threads = [threading.Thread(target=lambda: [emitter.emit(1) for _ in range(100)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    return threads

threads, children = start_writers(), []
for _ in range(3):  # forks while the parent's threads hold the locks
    if (child := os.fork()) == 0:
        for thread in start_writers():
            thread.join()
        os._exit(summary().calls != 300)
    children.append(child)
for thread in threads:
    thread.join()
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


@pytest.mark.slow
@posix_only
def test_threads_and_forked_processes_share_a_log(tmp_path):
    run_python(SHARING, str(tmp_path / "log"))
    logged = strict_lines(tmp_path / "log")
    assert list(Counter(each["pid"] for each in logged).values()) == [300] * 4
    assert len({each["run"] for each in logged}) == 4
