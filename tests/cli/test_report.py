import gzip
import json
import runpy

import numpy as np
import pytest
import scipy.sparse

import gpu_linalg as gl
from gpu_linalg._cli import main
from gpu_linalg.diagnostics import _findings, _report, summary
from gpu_linalg.diagnostics._log_format import event_line
from tests.diagnostics.samples import NOT_STARTED, READY, line, record

GPU_WINS = {"cpu": 1.0, "gpu": 0.2}


def big(**fields):
    """A call on a 4.1 GB matrix."""
    return record(2_000_000, 256, **{"predicted": GPU_WINS} | fields)


def upload(elapsed):
    return event_line("upload", "placed", {"bytes": 8000, "shape": (100, 10), "elapsed": elapsed}, "fit.py", 7)


@pytest.fixture
def report(tmp_path, capsys):
    def report(*lines):
        (tmp_path / "log").write_bytes(b"".join(lines))
        assert main(["report", str(tmp_path / "log"), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return report


def column(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_time_and_bytes_add_up_in_every_grouping(report):
    result = report(
        line(record(), 1),
        line(record(op="gemm"), 2, at=("/a/model.py", 5)),
        line(record(route="gpu"), 4),
        line(record(route="gpu"), 8, at=("C:\\b\\model.py", 5)),
        upload(16),
    )
    assert column([result], "calls", "elapsed", "bytes_in", "bytes_out") == [(4, 31, 2 * 168_000 + 8000, 6400)]
    assert column(result["by_op"], "op", "calls", "elapsed") == [("xtwx", 3, 13), ("gemm", 1, 2)]
    assert column(result["by_route"], "route", "elapsed") == [("gpu", 12), ("cpu", 3)]
    assert column(result["by_reason"], "reason", "calls") == [("predicted_faster", 2), ("below_threshold", 2)]
    sites = [("C:\\b\\model.py:5", 8), ("fit.py:41", 4), ("/a/model.py:5", 2), ("fit.py:41", 1)]
    assert column(result["by_site"], "site", "elapsed") == sites


def test_predictions_leave_out_the_start_of_cuda_and_errors(report):
    result = report(
        line(big(route="gpu", cuda_started=False), 1.3),
        line(big(route="gpu"), 0.4),
        line(big(route="gpu", error="LinAlgError: singular"), 9),
    )
    assert column(result["predictions"], "route", "calls", "predicted", "elapsed") == [("gpu", 1, 0.2, 0.4)]
    assert result["errors"] == 1


def test_types_are_kept_apart(report):
    result = report(*[line(big(route="gpu"), 0.4), line(big(route="gpu", precision="float16"), 0.1)] * 3)
    assert column(result["by_op"], "op", "calls") == [("xtwx", 6)]
    for key in ("by_dtype", "predictions"):
        assert column(result[key], "op", "dtype", "calls") == [("xtwx", "float64", 3), ("xtwx", "float16", 3)]
    assert [advice["text"].split()[3] for advice in result["advice"]] == ["4.1", "1.02"]


@pytest.mark.parametrize(
    "call",
    [
        gl.gram,
        gl.cholesky,
        lambda a: gl.matmul(np.ones((2, 5)), a),
        lambda a: gl.crossprod(np.ones((5, 2)), a),
        lambda a: gl.quadratic_diag(a, np.eye(5)),
        lambda a: gl.solve_triangular(a, np.ones(5)),
    ],
    ids=["gram", "cholesky", "matmul", "crossprod", "quadratic_diag", "solve_triangular"],
)
def test_a_sparse_operand_is_called_sparse(report, tmp_path, capsys, call):
    with gl.policy_context(log=tmp_path / "real"), gl.diagnostics.capture() as records:
        call(scipy.sparse.eye_array(5, format="csr", dtype=complex))
        call(np.eye(5))
    sparse, dense = records
    assert "operand is sparse" in sparse.detail
    assert "sparse complex128 -> cpu" in str(sparse)
    assert "sparse" not in str(dense)
    result = report((tmp_path / "real").read_bytes())
    assert sorted(column(result["by_dtype"], "dtype", "calls")) == [("float64", 1), ("sparse complex128", 1)]
    assert main(["report", str(tmp_path / "real")]) == 0
    assert "1 call had a sparse operand" in capsys.readouterr().out


def test_failovers_and_events_are_listed(report):
    failed = line(record(route="mixed", reason="device_failed", faults=("device 1 was lost",)))
    result = report(failed, failed, event_line("library", "cuBLAS did not load", {"version": None}, "fit.py", 1))
    assert column(result["failovers"], "site", "fault", "calls") == [("fit.py:41", "device 1 was lost", 2)]
    assert column(result["events"], "kind", "message") == [("library", "cuBLAS did not load")]


def test_repeated_uploads_are_advised_to_be_resident(report):
    first = line(big(route="gpu", cuda_started=False), 5.0)
    (advice,) = report(first, *[line(big(route="gpu"), 0.2)] * 23)["advice"]
    assert advice["text"].startswith("fit.py:41 uploaded a 4.1 GB matrix (2000000x256) 24 times")
    assert "`resident`" in advice["text"]
    assert 0.8 * 23 * 0.2 < advice["saving"] < 23 * 0.2


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([line(big(route="gpu", is_resident=True), 0.2)] * 24, id="already resident"),
        pytest.param([line(big(route="gpu"), 0.2, run=str(n)) for n in range(24)], id="once in each process"),
        pytest.param([line(big(route="gpu", machine=READY._replace(room=10**9)), 0.2)] * 24, id="would not fit"),
        pytest.param([line(big(reason="mode_cpu", machine=NOT_STARTED, startup_seconds=0.9), 1)], id="too brief"),
        pytest.param([line(record(), 0.002)] * 24, id="the CPU is right"),
        pytest.param([line(big(reason="no_device"), 0.1)], id="the CPU beat the GPU's prediction"),
        pytest.param([upload(1)], id="one upload"),
        pytest.param([], id="empty log"),
    ],
)
def test_no_advice_where_nothing_would_help(report, lines):
    assert report(*lines)["advice"] == []


@pytest.mark.parametrize(
    ("logged", "kind", "remedy", "saving"),
    [
        (line(big(reason="no_device"), 1), "no_device", "gpu-linalg doctor", 8),
        (line(big(reason="forked"), 1), "forked", "spawn", 8),
        (line(big(reason="does_not_fit"), 1), "does_not_fit", "GPU_LINALG_MEMORY_LIMIT", 8),
        (line(big(reason="mode_cpu", machine=NOT_STARTED, startup_seconds=1), 1), "mode_cpu", "MODE=auto", 7),
        (line(big(thresholds={"xtwx_min_flops": 1e15}), 1), "below_threshold", "gpu-linalg tune", 8),
        (line(record(10, 2, route="gpu"), 0.102), "slower_on_gpu", "gpu-linalg tune", 1),
        (upload(1), "hoist_resident", "outside the loop", 9),
    ],
    ids=lambda value: "line" if isinstance(value, bytes) else None,  # a line holds the time and the process's id
)
def test_advice_names_the_remedy_and_the_saving(report, logged, kind, remedy, saving):
    (advice,) = report(*[logged] * 10)["advice"]
    assert (advice["kind"], advice["saving"]) == (kind, pytest.approx(saving))
    assert remedy in advice["text"]


def test_cpu_calls_that_only_the_upload_holds_back_are_advised_to_be_resident(report):
    (advice,) = report(*[line(big(predicted={"cpu": 0.15, "gpu": 0.2}), 0.15)] * 20)["advice"]
    assert "20 times on the CPU" in advice["text"]
    assert 2 < advice["saving"] < 3


def test_totals_and_advice_survive_more_variety_than_is_kept(report, monkeypatch):
    monkeypatch.setattr(_report, "_MOST_GROUPS", 10)
    monkeypatch.setattr(_findings, "_MOST_TRACKED", 10)
    noise = [line(record(1000 + n // 2, route="gpu"), 0.001, at=("other.py", n // 2 + 1)) for n in range(100)]
    result = report(*[line(big(route="gpu"), 0.2)] * 5, *noise)
    assert (result["calls"], len(result["by_site"])) == (105, 11)
    assert result["advice"][0]["site"] == "fit.py:41"


def test_the_terminal_shows_a_logs_text_as_text(tmp_path, capsys):
    (tmp_path / "log").write_bytes(line(at=("[red]:smile:\x1b[2J.py", 3)) + line()[:50])
    assert main(["report", str(tmp_path / "log")]) == 0
    printed = capsys.readouterr()
    assert "[red]:smile:\\x1b[2J.py:3" in printed.out
    assert "\x1b" not in printed.out
    assert "below_threshold: the call is too small" in printed.out
    assert "1 line cut off" in printed.err


def test_several_logs_and_wildcards(tmp_path, capsys):
    (tmp_path / "a[1].jsonl").write_bytes(line())
    (tmp_path / "b.gz").write_bytes(gzip.compress(line() * 2))
    (tmp_path / "c.gz").write_bytes(gzip.compress(line() * 4))
    assert main(["report", str(tmp_path / "a[1].jsonl"), str(tmp_path / "*.gz")]) == 0
    assert capsys.readouterr().out.startswith("7 calls in 1.75 s")


FIT = """\
import numpy as np
import gpu_linalg as gl

x = np.ones((4000, 50))
with gl.testing.simulated_devices(count=2) as devices, gl.policy_context(mode="gpu", log=log):
    for _ in range(6):
        gl.gram(x)
    with gl.resident(x) as placed:
        gl.gram(placed)
"""


def test_a_real_programs_log_agrees_with_its_summary(tmp_path, capsys):
    (tmp_path / "fit.py").write_text(FIT)
    before = summary()
    runpy.run_path(str(tmp_path / "fit.py"), {"log": tmp_path / "log"})
    after = summary()
    assert main(["report", str(tmp_path / "log"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["calls"], result["simulated"], result["warnings"]) == (7, 7, [])
    assert result["bytes_in"] == after.bytes_in - before.bytes_in == 7 * 1_600_000
    assert result["elapsed"] == pytest.approx(after.elapsed - before.elapsed)
    assert any(advice["text"].startswith("fit.py:7 uploaded a 1.6 MB matrix") for advice in result["advice"])
