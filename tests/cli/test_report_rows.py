"""`report` names the line of a loop that moves rows, in logs of real programs on simulated devices."""

import json
import re
import runpy

import pytest

from tests.cli.test_advice import advice_of, output

PROGRAM = """\
import numpy as np
import gpu_linalg as gl

x, offset, beta = np.full(({rows}, 6), 0.1), np.ones({rows}), np.ones(6)
with gl.testing.simulated_devices(count={devices}), gl.policy_context(mode={mode!r}, devices="all", log=log):
    X, y, H = gl.asarray(x), gl.asarray(np.arange({rows})), gl.empty((6, 6))
    {before}
    for _ in range({steps}):
        mu = np.exp(X @ beta)
        {line}
        gl.gram(X, mu), X.T @ (y - mu)
    {after}
"""
SITE = "fit.py:10"


@pytest.fixture
def logged(tmp_path):
    def run(line="pass", *, before="pass", after="pass", rows=3000, steps=4, devices=1, mode="gpu"):
        settings = {"before": before, "after": after, "rows": rows, "steps": steps, "devices": devices, "mode": mode}
        (tmp_path / "fit.py").write_text(PROGRAM.format(line=line, **settings))
        runpy.run_path(str(tmp_path / "fit.py"), {"log": tmp_path / "log"})
        return tmp_path / "log"

    return run


def about_rows(log):
    return [advice for advice in advice_of(log) if advice["kind"].startswith("rows_")]


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("np.asarray(mu)", "move this line out of the loop"),
        ("np.median(mu)", "move this line out of the loop"),
        ("mu.numpy()", "call `numpy()` once"),
        ("mu * 1j", "float64"),
    ],
)
def test_the_line_that_brings_rows_back_is_named(logged, line, remedy, devices):
    (advice,) = about_rows(logged(line, devices=devices))
    assert (advice["kind"], advice["site"]) == ("rows_to_host", SITE)
    assert advice["text"].startswith(f"{SITE} brought rows (3000) back to the host 4 times")
    assert remedy in advice["text"]
    assert advice["saving"] > 0


def test_rows_that_are_picked_from_several_devices_are_not_blamed_on_their_type(logged):
    log = logged("mu[offset > 0]", devices=3)
    (advice,) = about_rows(log)
    assert "4 times, to pick some of them" in advice["text"]
    assert "Rows are picked on a GPU only if it holds them all" in log.read_text(encoding="utf-8")


@pytest.mark.parametrize("line", ["mu * (1 - small)", "gl.gram(X[offset > 0])"])
def test_a_step_that_reads_the_hosts_copy_and_sends_its_result_up_is_named(logged, line):
    (advice,) = about_rows(logged(line, before="small = gl.asarray(offset.astype(np.int8))", devices=3))
    assert (advice["kind"], advice["site"]) == ("rows_from_host", SITE)
    assert "on the host 4 times, though the GPU holds them" in advice["text"]


def test_it_is_named_however_little_of_the_time_it_takes(logged):
    log = logged("mu.numpy()", rows=20)
    slow_products = re.sub(r'[^:]+(,"op":"xtwx","shape")', r"100.0\1", log.read_text(encoding="utf-8"))
    log.write_text(slow_products, encoding="utf-8")
    (advice,) = about_rows(log)
    assert advice["site"] == SITE
    assert advice["saving"] < 0.01 * json.loads(output("report", log, "--json"))["elapsed"]


def test_rows_that_are_read_on_the_cpu_are_not_said_to_have_moved(logged):
    (advice,) = about_rows(logged("np.median(mu)", mode="cpu"))
    assert advice["text"].startswith(f"{SITE} read rows (3000) as a NumPy array 4 times")


@pytest.mark.parametrize("line", ["mu + offset", "X.T @ offset", "gl.gram(X, offset)", "x * mu[:, None]"])
def test_the_line_that_sends_numpy_rows_up_is_named(logged, line):
    (advice,) = [advice for advice in advice_of(logged(line)) if advice["site"] == SITE and not advice["settings"]]
    assert advice["kind"] == "rows_from_host"
    assert "4 times" in advice["text"]
    assert "`gl.asarray` once" in advice["text"]
    assert advice["saving"] > 0


@pytest.mark.parametrize(
    "program",
    [
        pytest.param({}, id="the README's loop"),
        pytest.param({"rows": 6}, id="a square X"),
        pytest.param({"line": "mu + offset", "before": "offset = gl.asarray(offset)"}, id="the advice was followed"),
        pytest.param({"line": "X * beta, 2 * mu, float(mu.sum())"}, id="columns and scalars"),
        pytest.param({"line": "gl.gram(X, mu, out=H).numpy()"}, id="a result without rows"),
        pytest.param({"after": "mu.numpy(), mu + offset"}, id="once, after the loop"),
        pytest.param({"after": "np.column_stack([mu, y, mu, X])"}, id="several arrays, once"),
        pytest.param({"line": "mu + offset", "mode": "cpu"}, id="NumPy rows on the CPU"),
    ],
)
def test_no_line_is_named_where_rows_stay(logged, program):
    assert about_rows(logged(**program)) == []


def test_the_terminal_the_page_and_tune_say_the_same(logged, tmp_path):
    log = logged("mu.numpy(), mu + offset")
    advice, tuned = about_rows(log), output("tune", log)
    printed = output("report", log, "--html", tmp_path / "page.html")
    assert sorted(each["kind"] for each in advice) == ["rows_from_host", "rows_to_host"]
    for each in advice:
        assert each["text"] in printed
        assert each["text"] in tuned
        assert each["text"] in re.sub("</?code>", "`", (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "no change that would save" not in printed


@pytest.mark.parametrize("slowed", ["map", "gemv"])
def test_tune_moves_all_of_a_fit_or_none(logged, slowed):
    log = logged()
    entries = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    for entry in entries:
        if entry["kind"] == "call":
            entry["elapsed"] = 1.0 if entry["op"] == slowed else 1e-9
    log.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries), encoding="utf-8")
    assert [line for line in output("tune", log).splitlines() if line.startswith("export")] == [
        "export GPU_LINALG_MODE=cpu"
    ]
