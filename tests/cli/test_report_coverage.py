"""The share of each process's wall time that its calls cover."""

import json
import subprocess
import sys

import numpy as np
import pytest

from gpu_linalg._cli import main
from gpu_linalg.diagnostics import _coverage
from gpu_linalg.diagnostics._log_format import Origin, event_line
from tests.diagnostics.samples import line

START = 1.8e9


def call(start, end, **changes):
    return line(elapsed=end - start, time=START + end, **{"pid": 1, "run": "a", "imported": 0} | changes)


@pytest.fixture
def report(tmp_path, capsys):
    def report(lines, *options):
        (tmp_path / "log").write_bytes(b"".join(lines))
        assert main(["report", str(tmp_path / "log"), *(options or ["--json"])]) == 0
        printed = capsys.readouterr().out
        return printed if options else json.loads(printed)["by_process"]

    return report


def test_a_mostly_unrouted_fit_shows_in_every_form(report, tmp_path):
    lines = [call(0, 2, imported=START - 100), call(98, 100, imported=START - 100)]
    (row,) = report(lines)
    assert (row["calls"], row["covered"], row["span"], row["share"]) == (2, 4, 100, 0.04)
    assert (row["since_import"], row["share_since_import"]) == (200, 0.02)
    for text in report(lines, "--html", str(tmp_path / "page.html")), (tmp_path / "page.html").read_text("utf-8"):
        assert "Calls cover 4% of the wall time" in text
        assert "2% counting from its import" in text
        assert "what a process did after its last call" in text


def test_threads_count_once_and_processes_apart(report):
    threads = [call(1, 2), call(3, 4), call(0, 5), call(4, 6), call(9, 10)]
    rows = report([*threads, call(0, 1, run="b"), call(3, 4, run="b")])
    assert [(row["run"], row["share"], row["since_import"]) for row in rows] == [("a", 0.7, None), ("b", 0.5, None)]


def test_the_upload_of_a_resident_array_is_covered(report):
    upload = event_line("upload", "", {"elapsed": 3}, "fit.py", 1, Origin(b'"pid":1,"run":"a"', START + 3))
    (row,) = report([upload, call(9, 10)])
    assert (row["calls"], row["share"]) == (1, 0.4)


def test_an_older_logs_workers_are_marked(report):
    lines = [call(0, 1, worker="old"), call(0, 2, worker="new", run="b", imported=START)]
    assert [(row["worker"], row["exact"]) for row in report(lines)] == [("new", True), ("old", False)]


@pytest.mark.parametrize("threads", [1, 3])
def test_more_calls_than_are_kept_give_the_same_share(report, monkeypatch, threads):
    edges = np.random.default_rng(0).exponential([3, 1], (threads, 500, 2)).reshape(threads, -1).cumsum(axis=1)
    lines = [call(start, end) for start, end in sorted(edges.reshape(-1, 2).tolist(), key=lambda each: each[1])]
    (exact,) = report(lines)
    monkeypatch.setattr(_coverage, "_MOST_INTERVALS", 256)
    monkeypatch.setattr(_coverage, "_KEPT_INTERVALS", 32)
    (bounded,) = report(lines)
    assert exact["share"] == pytest.approx(1 - 0.75**threads, abs=0.03)
    assert bounded["share"] == pytest.approx(exact["share"], rel=1e-6 if threads == 1 else 0.02)
    assert bounded["span"] == pytest.approx(exact["span"])


@pytest.mark.slow
def test_a_real_process_accounts_for_its_pauses(report, tmp_path):
    program = f"""
import time, gpu_linalg as gl
with gl.policy_context(log={str(tmp_path / "real")!r}):
    for _ in range(2):
        time.sleep(0.1)
        gl.matmul([[1.0]], [[2.0]])
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    (row,) = report([(tmp_path / "real").read_bytes()])
    assert row["span"] - row["covered"] > 0.09
    assert row["since_import"] - row["span"] > 0.09
