"""`gpu-linalg run`: the script sees what it would under Python, and its fits are listed at exit."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gpu_linalg as gl
from gpu_linalg._cli import main
from gpu_linalg._cli.run.fits import Fits
from gpu_linalg._fit import reporting
from gpu_linalg.sklearn import Ridge
from gpu_linalg.statsmodels import OLS
from tests.sklearn.comparing import own_fits
from tests.support.samples import normal

RUN = ("-m", "gpu_linalg", "run")
DATA = """
import numpy as np
import pandas as pd
rng = np.random.default_rng(0)
x = rng.standard_normal((300, 3))
y = rng.poisson(np.exp(0.3 * x[:, 0]))
frame = pd.DataFrame({"y": y, "a": x[:, 0], "g": rng.choice(["u", "v"], 300)})
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds `scripts/fit.py`."""
    (tmp_path / "scripts").mkdir()
    paths = [str(Path(gl.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]

    def python(source, *arguments, **options):
        (tmp_path / "scripts" / "fit.py").write_text(textwrap.dedent(source), encoding="utf-8")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "GPU_LINALG_MODE": "cpu"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)

    return python


def without_the_list(stderr):
    return stderr[: stderr.rindex("gpu-linalg: ")]


SCRIPTS = {
    "surroundings": """
        import sys, warnings
        print(sys.argv, __name__, __file__, __spec__, sys.path[0], sys.stdout.errors, input())
        print(__builtins__.len(__loader__.get_source(__name__)), globals().get("__cached__"))
        warnings.warn("as it is")
        assert not {"sklearn", "statsmodels", "glum"} & set(sys.modules)
    """,
    "status": "raise SystemExit(7)",
    "message": "import sys; sys.exit('no data')",
    "exception": "def fail():\n    raise KeyError('x')\nfail()",
    "closed output": "import sys; print('é'); sys.stdout.close()",
    "pickle at exit": """
        import atexit, pickle
        class Mine: pass
        atexit.register(lambda: print(len(pickle.dumps(Mine()))))
    """,
    "spawned workers": """
        import multiprocessing
        def double(value):
            return 2 * value
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [1, 2]))
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs_as_under_python(python, name):
    arguments = ("scripts/fit.py", "-h", "--version", "-m", "--", "two words")
    plain = python(SCRIPTS[name], *arguments, input="typed\n")
    ours = python(SCRIPTS[name], *RUN, *arguments, input="typed\n")
    assert plain.stdout or plain.returncode
    assert (ours.returncode, ours.stdout, without_the_list(ours.stderr)) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )
    assert "no fit" in ours.stderr


@pytest.mark.slow
def test_a_module_runs_with_its_arguments(python):
    result = python("import sys; print(__name__, sys.argv[1:]); sys.exit(3)", *RUN, "-m", "scripts.fit", "--rows", "5")
    assert (result.returncode, result.stdout) == (3, "__main__ ['--rows', '5']\n")


@pytest.mark.slow
def test_two_dashes_may_come_before_the_script(python):
    result = python("import sys; print(sys.argv)", *RUN, "--", "scripts/fit.py", "--", "a")
    assert (result.returncode, result.stdout) == (0, "['scripts/fit.py', '--', 'a']\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "script", "status", "words"),
    [
        ("", "absent.py", 2, "cannot run absent.py: there is no such file"),
        ("", "scripts", 2, "it is a folder"),
        ("", "fit.ipynb", 2, "install()"),
        ("x = (", "scripts/fit.py", 1, "SyntaxError"),
        ("raise KeyboardInterrupt", "scripts/fit.py", 130, "KeyboardInterrupt"),
    ],
)
def test_a_script_that_cannot_finish_says_why(python, source, script, status, words):
    result = python(source, *RUN, script)
    assert result.returncode == status
    assert words in result.stderr
    assert "_cli" not in result.stderr


@pytest.mark.slow
def test_an_unedited_script_gets_the_same_answers_and_a_list_of_its_fits(python):
    source = DATA + textwrap.dedent("""
        import glum
        import statsmodels.formula.api as smf
        from sklearn.linear_model import LogisticRegression, Ridge
        from sklearn.model_selection import GridSearchCV
        print(smf.ols("y ~ np.abs(a) + g", frame).fit().bse.round(8).tolist())
        print(GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=3).fit(x, y).best_estimator_.coef_.round(8))
        print(LogisticRegression(solver="liblinear", random_state=0).fit(x, y > 0).coef_.round(8))
        print(glum.GeneralizedLinearRegressor(family="poisson").fit(x, y).coef_.round(6))
        raise SystemExit(4)
    """)
    plain, ours = python(source, "scripts/fit.py"), python(source, *RUN, "scripts/fit.py")
    assert (ours.returncode, ours.stdout) == (4, plain.stdout)
    title, _, *lines = ours.stderr[ours.stderr.rindex("gpu-linalg: ") :].splitlines()
    assert title.startswith("gpu-linalg: 10 fits in ")
    rows = [re.split(r"\s{2,}", line) for line in lines]
    assert [row[:5] for row in rows] == [
        ["fit.py:13", "OLS", "cpu", "300x3", "1"],
        ["fit.py:14", "Ridge", "cpu", "300x3", "7"],
        ["fit.py:15", "LogisticRegression", "cpu", "300x3", "1"],
        ["fit.py:16", "GeneralizedLinearRegressor", "cpu", "300x3", "1"],
    ]
    assert rows[0][6] == rows[3][6] == "mode_cpu"
    assert rows[2][6].startswith("left to the original LogisticRegression, since")


@pytest.fixture
def listed(monkeypatch, capfd):
    """Gives the list of the fits so far."""
    fits = Fits()
    monkeypatch.setattr(reporting, "listeners", [fits.add])

    def listed():
        fits.show()
        return capfd.readouterr().err.splitlines()

    return listed


def test_the_list_gives_the_route_that_a_fit_took(route, listed):
    x = normal(400, 5)
    with route.limited(x.nbytes), gl.diagnostics.capture() as records, reporting.own_fit("Model", x.shape):
        gl.gram(x)
    (record,) = records
    cells = re.split(r"\s{2,}", listed()[2])
    expected = "cpu" if record.route == "cpu" else f"{'simulated ' if record.simulated else ''}gpu 100%"
    assert (cells[1], cells[2], cells[6]) == ("Model", expected, record.reason)


def test_a_fit_that_is_handed_over_midway_counts_once_and_keeps_its_error(listed):
    def fit():
        with reporting.own_fit("Model", (9, 2)), reporting.LeftToParent("Model", (9, 2), "it is \x1b[31modd"):
            raise KeyError("a secret")

    with gl.diagnostics.capture() as records, pytest.raises(KeyError):
        fit()
    assert [(each.op, each.reason, each.error) for each in records] == [("fit", "unsupported_option", "KeyError")]
    title, _, line = listed()
    assert title.startswith("gpu-linalg: 1 fit in ")
    assert line.endswith(r"left to the original Model, since it is \x1b[31modd; raised KeyError")


@pytest.fixture
def heard(listed):
    """The fits behind the list."""
    fits = []
    reporting.listeners.append(fits.append)
    return fits


def assert_listed_once(listed, heard, model, why):
    title, _, line = listed()
    assert title.startswith("gpu-linalg: 1 fit in ")
    assert line.endswith(f"left to the original {model}, since {why}")
    (fit,) = heard
    *ours, parents = fit.steps
    assert (parents.op, parents.reason) == ("fit", "unsupported_option")
    return ours


@own_fits
def test_a_scikit_learn_fit_that_is_handed_over_midway_is_listed_once(listed, heard):
    x = normal(40, 3)
    x[:, 2] = 0
    with gl.policy_context(mode="cpu"):
        Ridge(alpha=0).fit(x, x[:, 0])
    ours = assert_listed_once(listed, heard, "Ridge", "the penalised normal equations are singular")
    assert "xtwx" in [step.op for step in ours]


@own_fits
@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
def test_a_fit_that_the_parent_then_refuses_is_listed_with_the_parents_error(listed, heard):
    x = normal(40, 3)
    with gl.policy_context(mode="cpu"), pytest.raises(ValueError, match="NaN"):
        Ridge().fit(x, x[:, 0], sample_weight=[-1] + [1] * 39)
    assert_listed_once(listed, heard, "Ridge", "a weight is negative; raised ValueError")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_statsmodels_fit_that_is_handed_over_midway_is_listed_once(listed, heard):
    x = normal(40, 3)
    with gl.policy_context(mode="cpu"):
        OLS(x[:, 0], x * 1e200).fit()
    why = "the squares of the weighted X are not finite, or too small for float64"
    assert "xtwx" in [step.op for step in assert_listed_once(listed, heard, "OLS", why)]


def test_a_fit_is_not_listed_with_the_cause_of_one_inside_it(listed):
    def inner_fit():
        with reporting.own_fit("Inner", (3, 1)), reporting.LeftToParent("Inner", (3, 1), "it is small"):
            pass

    with gl.policy_context(mode="cpu"), reporting.own_fit("Ours", (9, 2)):
        inner_fit()
        gl.gram(normal(9, 2))
    with reporting.own_fit("Theirs", (9, 2)), reporting.LeftToParent("Theirs", (9, 2), "it is odd"):
        inner_fit()
    _, _, ours, theirs = listed()
    assert ours.endswith("mode_cpu")
    assert theirs.endswith("left to the original Theirs, since it is odd")


def test_a_long_list_keeps_its_longest_fits(listed):
    for number in range(130):
        reporting.listeners[0](reporting.Fit(f"Model{number}", (), number, (), None))
    title, _, *lines, last = listed()
    assert title.startswith("gpu-linalg: 130 fits")
    assert [line.split()[1] for line in lines] == [f"Model{number}" for number in range(30, 130)]
    assert last == "and 30 lines of shorter fits"


def test_a_small_fit_is_explained_by_its_size_and_gets_no_advice(listed, tmp_path, capfd):
    x, log = normal(40, 3), str(tmp_path / "fits.jsonl")
    with gl.policy_context(mode="auto", log=log):
        OLS(x[:, 0], x).fit()
    assert listed()[2].endswith("since the problem is too small to gain")
    assert main(["report", "--json", log]) == 0
    report = json.loads(capfd.readouterr().out)
    (row,) = report["by_reason"]
    assert (row["reason"], report["advice"]) == ("unsupported_option", [])
    assert "too small to gain" in row["meaning"]
    assert main(["tune", log]) == 0
    assert "no call that a setting could move" in capfd.readouterr().out
