"""The result predicts, prints and pickles."""

import gc
import pickle
import pickletools
import weakref

import numpy as np
import pytest

import gpu_linalg as gl
from tests.glm.problems import MEANS, problem

pd = pytest.importorskip("pandas")

TABLE = pd.DataFrame({"dose": [1.0, 2, 3, 4, 5, 6], "arm": list("abcabc")})
COUNTS = [1, 4, 2, 5, 9, 3]


def fit_of_table():
    return gl.glm(gl.design(TABLE, intercept=True, drop_first=True), COUNTS, ("tweedie", 1.5))


@pytest.mark.parametrize("link", MEANS)
def test_predictions_are_the_means(link):
    family = "binomial" if link in ("logit", "probit", "cloglog") else "gamma"
    x, y, _, offset = problem(family, link)
    fit = gl.glm(x, y, family, link, offset=offset)
    np.testing.assert_allclose(fit.predict(x, offset), MEANS[link][0](x @ fit.coef + offset), rtol=1e-13)
    np.testing.assert_allclose(fit.predict(x[:3].tolist()), MEANS[link][0](x[:3] @ fit.coef), rtol=1e-13)


@pytest.mark.slow
def test_the_predictions_of_an_array_stay_with_its_rows(route):
    x, y, _, offset = problem(rows=50)
    fit = gl.glm(x, y, "poisson")
    means = fit.predict(gl.asarray(x), gl.asarray(offset))
    assert isinstance(means, gl.Array)
    assert means.devices == route.ordinals
    np.testing.assert_allclose(means.numpy(), np.exp(x @ fit.coef + offset), rtol=1e-13)


def test_a_new_table_is_read_by_name_with_the_levels_of_the_fit():
    fit = fit_of_table()
    new = pd.DataFrame({"note": ["late"], "arm": ["c"], "dose": [10]})
    np.testing.assert_allclose(fit.predict(new), np.exp([fit.coef @ [1, 10, 0, 1]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TABLE.assign(arm="z"),), "'arm'"),
        ((TABLE[["arm"]],), "'dose'.* is not in"),
        ((gl.design(TABLE),), "the columns of x are not the fit's"),
        ((np.ones((2, 3)),), "x has 3 columns, but the fit has 4"),
        ((np.ones((2, 4), complex),), "x is complex"),
        ((TABLE, [1.0]), "offset of shape"),
    ],
)
def test_rows_that_do_not_suit_the_fit_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_of_table().predict(*arguments)


def test_the_table_shows_names_as_plain_text():
    names = ["[bold]a[/bold]", "b\x1b[31m\n", "年齢", "twin"]
    x, y, _, _ = problem(columns=3)
    fit = gl.glm(pd.DataFrame(x[:, [0, 1, 2, 2]], columns=names), y, "poisson", dependent="zero")
    head, numbers, _, _, *rows = str(fit).splitlines()
    assert head == f"poisson family, log link: converged in {fit.iterations} iterations"
    assert numbers == f"deviance {fit.deviance:.8g}, dispersion 1, edf 3"
    assert [row.split()[0] for row in rows] == ["[bold]a[/bold]", r"b\x1b[31m\n", "年齢", "twin"]
    assert [float(word) for word in rows[0].split()[1:]] == pytest.approx([fit.coef[0], fit.std_errors[0]], rel=1e-5)
    assert rows[3].split()[1:] == ["0", "dropped"]
    assert len(rows[2]) + 2 == len(rows[0])  # two of its letters are twice as wide
    assert (repr(fit), fit.columns) == (str(fit), names)


def test_only_print_shows_every_row_of_a_long_table():
    fit = gl.glm(np.eye(50), np.arange(1, 51), "poisson")
    assert repr(fit).endswith("and 10 more, which print() shows")
    assert str(fit).splitlines()[-1].startswith("x49")


def test_a_pickle_names_nothing_private_and_still_predicts():
    fit = fit_of_table()
    data = pickle.dumps(fit)
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith(("gpu_linalg", "pandas"))} == {"gpu_linalg"}
    restored = pickle.loads(data)
    assert str(restored) == str(fit)
    np.testing.assert_array_equal(restored.predict(TABLE), fit.predict(TABLE))


def test_the_state_of_the_first_pickles_is_still_read():
    state = {
        **{"family": "poisson", "link": "log", "columns": ["arm[a]", "arm[b]"], "coef": np.log([2.0, 3.0])},
        **{"kept": np.ones(2, bool), "covariance": np.diag([4.0, 9.0]), "deviance": 1.0, "dispersion": 1.0, "edf": 2.0},
        **{"iterations": 4, "converged": True, "_recipes": (((("arm", np.array(["a", "b"], object)),), False, False),)},
    }
    fit = object.__new__(gl.GlmFit)
    vars(fit).update(state)
    assert vars(fit_of_table()).keys() == state.keys()
    np.testing.assert_allclose(fit.predict(pd.DataFrame({"arm": ["b"]})) * fit.std_errors, [6, 9])


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [np.asarray, gl.design, lambda x: pd.DataFrame(x, copy=False)])
def test_it_holds_nothing_of_the_rows(wrap):
    x, y, _, _ = problem(rows=5000)
    fit, references = gl.glm(wrap(x), y, "poisson"), [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert len(pickle.dumps(fit)) < 2000
