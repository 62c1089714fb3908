"""`report` and `tune` agree on what to change, and the change helps."""

import contextlib
import io
import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_linalg._cli import main
from gpu_linalg.diagnostics._text import duration
from gpu_linalg.policy import Policy
from tests.cli.logged_programs import LARGE, NO_DEVICE, POLICIES, PROGRAMS, program
from tests.diagnostics.samples import NOT_STARTED, READY

CARD_LOG = Path(__file__).parents[1] / "released" / "4517ad6" / "card.jsonl"
MACHINES = [READY, READY, READY._replace(room=10**5), NO_DEVICE, NOT_STARTED._replace(state="forked")]


def output(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(list(map(str, arguments))) == 0
    return printed.getvalue()


def exports_of(tuned):
    return dict(word.split("=", 1) for word in shlex.split(tuned, comments=True)[1::2])


def advice_of(log):
    return json.loads(output("report", log, "--json"))["advice"]


def test_time_lost_to_the_start_of_cuda_on_a_real_card_is_saved():
    (advice,) = advice_of(CARD_LOG)
    assert (advice["kind"], advice["site"]) == ("startup_cost", "fit.py:7")
    assert 3.5 < advice["saving"] < 4.39  # what those calls took
    assert advice["settings"] == exports_of(output("tune", CARD_LOG)) != {}
    assert "no change" not in output("report", CARD_LOG)


def test_following_that_advice_starts_cuda_at_once(tmp_path):
    shapes = [(2_000_000, 256)] * 30
    log, before = program(shapes, Policy())
    (tmp_path / "log").write_bytes(log)
    (advice,) = [each for each in advice_of(tmp_path / "log") if each["settings"]]
    fields = {name.removeprefix("GPU_LINALG_").lower(): value for name, value in advice["settings"].items()}
    rerun, after = program(shapes, Policy(**fields))
    assert advice["kind"] == "startup_cost"
    assert b'"reason": "startup_cost"' in log
    assert b'"reason": "startup_cost"' not in rerun
    assert before - after == pytest.approx(advice["saving"])


def test_waiting_for_a_gpu_that_is_not_there_costs_nothing(tmp_path):
    (tmp_path / "log").write_bytes(program([LARGE] * 30, Policy(), found=NO_DEVICE)[0])
    assert [advice["kind"] for advice in advice_of(tmp_path / "log")] == ["no_device"]


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    programs=PROGRAMS,
    policy=POLICIES,
    found=st.sampled_from(MACHINES),
    slowdown=st.fixed_dictionaries(dict.fromkeys(["cpu", "gpu"], st.sampled_from([0.3, 1, 4, 20]))),
)
def test_report_and_tune_say_the_same(tmp_path_factory, programs, policy, found, slowdown):
    if policy.mode == "gpu":  # which refuses to run without one
        found = READY
    logs = [program(shapes, policy, found=found, slowdown=slowdown, run=str(n))[0] for n, shapes in enumerate(programs)]
    (log := tmp_path_factory.getbasetemp() / "advised").write_bytes(b"".join(logs))
    advice, tuned = advice_of(log), output("tune", log)
    exports = exports_of(tuned)
    assert [each["settings"] for each in advice if each["settings"]] == [exports] * bool(exports)
    for each in advice:
        assert (f"{duration(each['saving'])} less" if each["settings"] else each["text"]) in tuned
        assert ("gpu-linalg tune" in each["text"]) == bool(each["settings"])
    assert ("no change that would save" in output("report", log)) == (not exports and "could save" not in tuned)
