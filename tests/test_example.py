"""The Poisson example against statsmodels, on every route."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import gpu_linalg as gl

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "examples" / "poisson_glm.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def rand_fit():
    data = sm.datasets.randhie.load_pandas()
    return statsmodels_fit(sm.add_constant(data.exog.to_numpy(dtype=float)), data.endog.to_numpy(dtype=float))


def statsmodels_fit(x, y):
    fit = sm.GLM(y, x, family=sm.families.Poisson()).fit(tol=1e-12, tol_criterion="params")
    return fit.params, fit.bse


def assert_same_fit(actual, expected):
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-8, atol=0)


def run_script(*arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GPU_LINALG_")}
    environment |= {f"GPU_LINALG_{name.upper()}": str(value) for name, value in settings.items()}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment["PYTHONUTF8"] = "1"
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)


def printed_fit(output):
    table = output.split("\n\n")[1].splitlines()[1:]
    return np.array([line.split()[1:] for line in table], dtype=float).T


def run_main(example, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *arguments])
    example["main"]()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_script_prints_the_fit_of_statsmodels(mode, rand_fit, tmp_path):
    log = tmp_path / "calls.jsonl"
    done = run_script(mode=mode, log=log)
    assert done.returncode == 0, done.stderr
    assert_same_fit(printed_fit(done.stdout), rand_fit)
    assert "xtwx" in done.stdout

    lines = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    calls = {(line["op"], line["route"], line["simulated"]) for line in lines if line["kind"] == "call"}
    assert calls == {(op, mode, False) for op in ("gemv", "map", "xtwx")}


@pytest.mark.parametrize("count", [1, 3])
def test_fit_on_simulated_devices_moves_no_rows_once_they_are_there(example, rand_fit, count):
    _, x, y = example["rand_data"]()
    with (
        gl.testing.simulated_devices(count=count, memory=64 * 2**20) as devices,
        gl.policy_context(mode="gpu", devices="all"),
        gl.diagnostics.capture() as records,
    ):
        assert_same_fit(example["fit"](x, y), rand_fit)
    assert {(record.route, record.simulated) for record in records} == {("gpu", True)}
    assert max(record.bytes_in + record.bytes_out for record in records[1:]) < len(x)
    assert all(device.allocated == 0 for device in devices)


@pytest.mark.parametrize("rows", ["3000", "3,000", "3_000", "3e3"])
def test_synthetic_fit_matches_statsmodels(example, monkeypatch, capsys, rows):
    run_main(example, monkeypatch, "--rows", rows, "--columns", "7")
    _, x, y = example["synthetic_data"](3000, 7)
    assert_same_fit(printed_fit(capsys.readouterr().out), statsmodels_fit(x, y))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ("--rows many", {}, "'many'"),
        ("--rows 0", {}, "positive"),
        ("--rows inf", {}, "whole number"),
        ("--columns 2.5", {}, "whole number"),
        ("--rows 5 --columns 9", {}, "greater than --columns"),
        ("--rows 1e30", {}, "that size"),
        ("--rows 31 --columns 30", {}, "more rows"),
        ("--rows 500 --columns 3", {"mode": "fast"}, "GPU_LINALG_MODE"),
    ],
)
def test_bad_input_gets_one_line(arguments, settings, cause):
    done = run_script(*arguments.split(), **settings)
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert cause in line


def test_only_the_rand_data_needs_statsmodels(example, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "statsmodels.datasets", None)
    with pytest.raises(SystemExit, match="pip install statsmodels"):
        run_main(example, monkeypatch)
    run_main(example, monkeypatch, "--rows", "200", "--columns", "3")
    assert printed_fit(capsys.readouterr().out).shape == (2, 3)


def test_the_readme_fits_its_model(capsys):
    snippet = (ROOT / "README.md").read_text(encoding="utf-8").rpartition("```python\n")[2].partition("```")[0]
    names = {}
    with gl.policy_context(mode="cpu"):
        exec(snippet, names)
    x, y = names["x"], names["counts"]
    assert np.abs(x.T @ (y - np.exp(x @ names["beta"]))).max() < 1e-7
    assert isinstance(names["mu"], gl.Array)
    assert "xtwx" in capsys.readouterr().out
