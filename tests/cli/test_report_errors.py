import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_linalg._cli import main, report
from tests.diagnostics.samples import line

COMMAND = [sys.executable, "-m", "gpu_linalg"]
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "required: command"),
        (["reprot"], 2, "invalid choice"),
        (["report"], 2, "required: LOG"),
        (["report", "missing"], 1, "cannot read missing"),
        (["tune", "."], 1, "cannot read ."),
        (["report", "data.csv"], 1, "found no gpu_linalg log lines"),
        (["tune", "newer"], 1, "format version 2"),
        (["report", "log", "--html", "."], 1, "cannot write ."),
        (["tune", "log", "--profile", "missing.toml"], 1, "missing.toml"),
        (["tune", "log", "--profile", "log"], 1, "not valid TOML"),
    ],
)
def test_an_error_is_one_line(tmp_path, monkeypatch, capsys, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    Path("log").write_bytes(line())
    Path("newer").write_bytes(line(version=2))
    Path("data.csv").write_text("a,b\n1,2\n")
    assert main(arguments) == status
    printed = capsys.readouterr()
    (message,) = printed.err.splitlines()
    assert message.startswith("gpu-linalg: error: ")
    assert cause in message
    assert printed.out == ""


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [(KeyboardInterrupt(), 130, ""), (KeyError("op"), 1, "gpu-linalg: error: KeyError: 'op'\n")],
)
def test_no_traceback_reaches_the_user(monkeypatch, capsys, raised, status, message):
    def run(arguments):
        raise raised

    monkeypatch.setattr(report, "run", run)
    assert main(["report", "log"]) == status
    assert capsys.readouterr().err == message


@pytest.mark.slow
def test_standard_input_and_a_console_without_unicode():
    done = subprocess.run(
        [*COMMAND, "report", "-"],
        input=line(at=("größe.py", 1)),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        cwd=ROOT,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"gr\\xf6\\xdfe.py:1" in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe differently")
def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "report", "-"], input=line(), stdout=writing, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
