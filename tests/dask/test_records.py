"""The workers' records are the caller's, once each."""

import json
import sys
import time

import dask
import dask.array as da
import pytest

import gpu_linalg as gl
import gpu_linalg.dask as gd
from gpu_linalg._cli import main
from tests.dask.workers import CHUNK, COLUMNS, problem, spread

x, y, w = problem()


def test_each_record_arrives_once_at_the_callers_line(scheduler, tmp_path):
    log, before = tmp_path / "fit.jsonl", gl.diagnostics.summary()
    with gl.policy_context(log=log), gl.diagnostics.capture() as records:
        first = sys._getframe().f_lineno + 1
        with gd.resident(da.from_array(x, chunks=(CHUNK, -1))) as resident:
            eta = resident @ x[0]
            gd.gram(resident, eta)
        eta.compute()
    after = gl.diagnostics.summary()
    assert [record.op for record in records] == ["gemv"] * 4 + ["xtwx"] * 4
    assert gl.diagnostics.recent()[-8:] == records
    assert (after.calls - before.calls, after.resident_bytes_in - before.resident_bytes_in) == (8, x.nbytes)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    expected = [(__file__, first + offset) for offset in range(3) for _ in range(4)]
    assert [(line["file"], line["line"]) for line in lines] == expected


def test_one_report_covers_a_fit_and_names_the_workers(client, tmp_path, capsys):
    log = tmp_path / "fit.jsonl"
    with gl.policy_context(log=log), gl.diagnostics.capture() as records:
        gd.wls(spread(client, x), y, w)
    assert main(["report", str(log), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["calls"], report["resident"]["bytes_in"]) == (len(records), x.nbytes)
    assert {row["file"] for row in report["by_site"]} == {__file__}
    assert {row["worker"] for row in report["by_worker"]} == set(client.nthreads())
    assert {row["worker"] for row in report["by_process"]} == {"", *client.nthreads()}
    assert all(row["exact"] and 0 < row["share_since_import"] <= row["share"] <= 1 for row in report["by_process"])
    assert main(["report", str(log)]) == 0
    assert "By worker" in capsys.readouterr().out
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert len({line["pid"] for line in lines}) == 3
    assert records[0].worker in str(records[0])


def test_a_workers_lines_have_the_times_of_its_calls(tmp_path):
    def slowly(block):
        time.sleep(0.05)
        return block

    design = da.from_array(x, chunks=(CHUNK, -1)).map_blocks(slowly, meta=x)
    with gl.policy_context(log=tmp_path / "log"), dask.config.set(scheduler="synchronous"):
        gd.gram(design)
    times = [json.loads(line)["time"] for line in (tmp_path / "log").read_text().splitlines()]
    assert max(times) - min(times) > 0.05


def test_workers_follow_the_policy_of_each_call(scheduler):
    design = da.from_array(x, chunks=((1500, 500), -1))
    with gl.diagnostics.capture() as records:
        with gl.policy_context(mode="cpu"):
            gd.gram(design)
        with gl.policy_context(mode="auto", xtwx_min_flops=2 * 1000 * COLUMNS**2):
            gd.gram(design)
    assert [record.reason for record in records] == ["mode_cpu", "mode_cpu", "above_threshold", "below_threshold"]


def test_a_workers_error_and_warning_reach_the_caller_with_the_records(client):
    with (
        gl.policy_context(devices="5"),
        gl.diagnostics.capture() as records,
        pytest.warns(RuntimeWarning, match="127.0.0.1.*GPU 5"),
        pytest.raises(gl.DeviceError, match="chunk 0 of the rows"),
    ):
        gd.gram(spread(client, x))
    assert [record.error.partition(":")[0] for record in records] == ["DeviceError"] * 4
