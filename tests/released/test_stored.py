"""What users stored with release 4517ad6 opens whole."""

import dataclasses
import json
import pickle
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._cli import main
from gpu_linalg.policy._ops import OPS

FOLDER = Path(__file__).parent / "4517ad6"
X, Y = np.arange(60.0).reshape(20, 3) % 7, np.arange(20.0) % 4


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["log.jsonl", "card.jsonl"])
def test_a_log(name, capsys, tmp_path):
    log = str(FOLDER / name)
    calls = [entry for entry in map(json.loads, Path(log).read_text().splitlines()) if entry["kind"] == "call"]
    assert main(["report", log, "--json"]) == 0
    output = capsys.readouterr()
    report = json.loads(output.out)
    assert "skipped" not in output.err
    assert report["calls"] == len(calls)
    assert {row["op"] for row in report["by_op"]} == {call["op"] for call in calls}
    assert sum(row["bytes_in"] for row in report["by_op"]) == sum(call["bytes_in"] for call in calls)
    assert main(["report", log, "--html", str(tmp_path / "report.html")]) == 0
    assert main(["tune", log]) == 0
    assert "skipped" not in capsys.readouterr().err


def test_the_calibration():
    stored = tomllib.loads((FOLDER / "calibration.toml").read_text())["rates"]
    rates = gl.Policy.from_file(FOLDER / "calibration.toml").rates
    for key, value in stored.items():
        if not isinstance(value, dict):
            assert getattr(rates, key) == value
        elif key in rates.types:
            assert value.items() <= rates.types[key]._asdict().items()
        else:
            assert value["cpu"].items() <= rates.of(key).cpu._asdict().items()
            assert value["gpu"].items() <= rates.of(key).gpu._asdict().items()
    with gl.policy_context(rates=rates):
        assert gl.explain(gl.gram, (20, 3)).profile == stored["name"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("policy", lambda: gl.Policy(mode="cpu", gemm_min_flops=1e8)),
        ("fitted_policy", lambda: gl.Policy.from_file(FOLDER / "calibration.toml")),
    ],
    ids=["plain", "fitted"],
)
def test_a_policy(name, expected):
    policy = load(name)
    assert policy == expected()
    gl.set_policy(policy)
    np.testing.assert_array_equal(gl.gram(X), X.T @ X)


def test_a_record():
    record = load("record")
    assert isinstance(record, gl.Record)
    assert (record.op, record.shape, record.route, record.work.flops) == ("xtwx", ((20, 4),), "cpu", 640)
    assert (record.machine.cards, dataclasses.asdict(record)["reason"]) == (2, "below_threshold")
    assert "xtwx" in str(record)


def test_a_summary():
    summary = load("summary")
    assert isinstance(summary, gl.diagnostics.Summary)
    assert (summary.calls, summary.rows[0].op) == (15, "qr")
    assert "device_failed" in str(summary)


def test_an_error():
    error = load("error")
    assert (type(error), str(error)) == (gl.DeviceError, "lost")


def test_a_resident(route):
    with load("resident") as held:
        assert isinstance(held, gl.Resident)
        np.testing.assert_array_equal(gl.gram(held), X.T @ X)


def test_a_layer(route):
    rows = np.arange(40.0).reshape(2, 20) % 5 - 3
    with load("layer") as layer:
        np.testing.assert_array_equal(layer(rows), np.maximum(rows @ X + 1, 0))


def test_a_glum_fit():
    glum = pytest.importorskip("glum")
    expected = glum.GeneralizedLinearRegressor(family="poisson").fit(X, Y)
    np.testing.assert_allclose(load("glum").predict(X), expected.predict(X), rtol=1e-6)


def test_a_cross_validated_glum_fit():
    glum = pytest.importorskip("glum")
    expected = glum.GeneralizedLinearRegressorCV(family="poisson", n_alphas=3, cv=2).fit(X, Y)
    np.testing.assert_allclose(load("glum_cv").predict(X), expected.predict(X), rtol=1e-6)


def test_a_policy_error():
    error = load("policy_error")
    assert (type(error), str(error)) == (gl.PolicyError, "bad")


def test_a_workers_record():
    record = load("worker_record")
    assert isinstance(record, gl.Record)
    assert (record.op, record.worker, dataclasses.asdict(record)["flops"]) == ("xtwx", "local", 360)
    assert "local" in str(record)


def test_the_fields_inside_a_record_keep_their_places():
    """They are pickled by position, so a new field goes last, with a default."""
    work, machine = load("fields_by_position")
    for stored, fields in (work, machine):
        assert {name: getattr(stored, name) for name in fields} == fields


def test_a_transposed_resident(route):
    with load("transposed") as held:
        np.testing.assert_array_equal(held @ Y, X.T @ Y)


@pytest.mark.parametrize(("name", "bias"), [("layer_without_bias", 0), ("layer_with_constant", 2.5)])
def test_a_layer_without_a_row_of_biases(route, name, bias):
    with load(name) as layer:
        np.testing.assert_array_equal(layer(X.T), X.T @ X + bias)


@pytest.mark.parametrize("name", ["public_names", "dask_names"])
def test_functions_and_classes(name):
    if name == "dask_names":
        pytest.importorskip("distributed")
    stored = load(name)
    assert stored
    assert stored == {path: pkgutil.resolve_name(path) for path in stored}


def test_a_policy_older_than_an_operation_routes_it(monkeypatch):
    monkeypatch.setitem(OPS, "later", OPS["quadratic_diag"])
    monkeypatch.setattr(gl.Policy, "later_min_flops", "auto", raising=False)
    assert load("policy")._limits["later"].flops == 1e8


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("resident", "Resident"), ("layer", "Linear"), ("public_names", "dict")])
def test_a_pickle_opens_in_a_process_that_has_imported_nothing(name, kind):
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    with (FOLDER / f"{name}.pickle").open("rb") as stored:
        assert subprocess.check_output([sys.executable, "-c", program], stdin=stored, text=True).strip() == kind
