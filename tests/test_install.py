"""`gl.install()`, each time in a process of its own."""

import importlib
import subprocess
import sys
import textwrap

import pytest

from gpu_linalg._install import PLACES

pytestmark = pytest.mark.slow

EVERY_NAME_IS_OURS = """
from gpu_linalg._install import PLACES
for place, names in PLACES.items():
    module = importlib.import_module(place)
    for name in names:
        found = getattr(module, name)
        kind = getattr(found, "__self__", found)
        assert kind is getattr(importlib.import_module("gpu_linalg." + place.split(".")[0]), kind.__name__), name
"""
DATA = """
import numpy as np
rng = np.random.default_rng(0)
x = np.column_stack([np.ones(200), rng.standard_normal((200, 2))])
y = rng.poisson(np.exp(0.3 * x[:, 1]))
"""


def passes(*parts):
    program = "import importlib, pickle, sys\nimport gpu_linalg as gl\n" + "\n".join(map(textwrap.dedent, parts))
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("package", ["statsmodels", "sklearn", "glum"])
def test_every_drop_in_has_a_place(package):
    names = {name.lower() for place, names in PLACES.items() if place.startswith(package) for name in names}
    assert names == {name.lower() for name in importlib.import_module(f"gpu_linalg.{package}").__all__}


@pytest.mark.parametrize(
    "start",
    [
        "gl.install(); gl.install(); assert not {'sklearn', 'statsmodels', 'glum'} & set(sys.modules)",
        "gl.install(); import gpu_linalg.statsmodels, gpu_linalg.glum, gpu_linalg.sklearn",
        "import statsmodels.api, sklearn.linear_model, glum; gl.install()",
    ],
    ids=["before the packages", "before the drop-ins", "after the packages"],
)
def test_every_public_place_gives_our_class(start):
    passes(start, EVERY_NAME_IS_OURS)


def test_importing_the_drop_ins_changes_nothing():
    passes("""
        import gpu_linalg.sklearn, gpu_linalg.statsmodels, sklearn.linear_model, statsmodels.api
        assert statsmodels.api.OLS.__module__.startswith("statsmodels.")
        assert sklearn.linear_model.Ridge.__module__.startswith("sklearn.")
    """)


def test_a_notebook_keeps_its_models_and_its_imports_become_ours():
    passes(
        DATA,
        """
        import copy
        import statsmodels.api as sm
        from sklearn.linear_model import Lasso, Ridge as Shrunk
        from statsmodels.formula.api import logit, rlm
        before = [sm.OLS(y, x).fit(), sm.GLM(y, x, sm.families.Poisson()).fit(), sm.Poisson(y, x).fit(disp=0)]
        ridge, stored = Shrunk().fit(x, y), pickle.dumps(before)
        gl.install()
        assert (Shrunk.__module__, logit.__self__.__module__) == ("gpu_linalg.sklearn", "gpu_linalg.statsmodels")
        assert not any(each.__module__.startswith("gpu_linalg") for each in (Lasso, rlm.__self__))
        assert (pickle.loads(pickle.dumps(ridge)).predict(x) == ridge.predict(x)).all()
        for after in (pickle.loads(stored), pickle.loads(pickle.dumps(before)), copy.deepcopy(before)):
            for old, new in zip(before, after, strict=True):
                np.testing.assert_allclose(new.predict(x), old.predict(x))
                np.testing.assert_allclose(new.model.fit(cov_type="HC1").bse, old.model.fit(cov_type="HC1").bse)
                assert str(new.summary())
        """,
    )


def test_models_that_are_built_on_the_originals_keep_their_answers(tmp_path):
    program = (
        DATA,
        f"""
        import statsmodels.api as sm
        from statsmodels.base._penalized import PenalizedMixin
        from statsmodels.base._penalties import L2
        from statsmodels.sandbox.regression.gmm import IV2SLS

        class Penalised(PenalizedMixin, sm.GLM):
            pass

        class PenalisedLogit(PenalizedMixin, sm.Logit):
            pass

        class Differenced(sm.OLS):
            def whiten(self, values):
                return np.diff(values, axis=0, prepend=0.0)

        fits = [
            Penalised(y, x, family=sm.families.Poisson(), penal=L2(), pen_weight=30).fit(),
            PenalisedLogit(y > 0, x, penal=L2(), pen_weight=30).fit(method="newton", disp=0),
            Differenced(y, x).fit(),
            sm.GEE(y, x, np.arange(200) // 4, family=sm.families.Poisson()).fit(),
            pickle.loads(pickle.dumps(IV2SLS(y, x, x + rng.standard_normal(x.shape)).fit())),
        ]
        answers = np.array([[fit.params, fit.bse] for fit in fits])
        file = {str(tmp_path / "answers.npy")!r}
        """,
    )
    passes(*program, "np.save(file, answers)")
    passes("gl.install()", *program, "np.testing.assert_allclose(answers, np.load(file), rtol=1e-8)")


def test_a_model_that_is_built_on_an_original_is_an_instance_of_its_stand_in():
    passes(
        DATA,
        """
        import warnings
        gl.install()
        import statsmodels.api as sm

        class Mine(sm.GLM):
            pass

        assert isinstance(sm.GEE(y, x, np.arange(200) // 4), sm.GLM) and issubclass(sm.GEE, sm.GLM)
        assert isinstance(Mine(y, x), sm.GLM) and not isinstance(sm.GLM(y, x), Mine | sm.OLS)
        with warnings.catch_warnings(record=True) as caught:
            sm.WLS(y, x, typo=None)
        assert [str(each.message) for each in caught] == ["unknown kwargs ['typo']"]
        """,
    )


def test_a_function_that_uses_the_packages_can_be_sent_to_another_process():
    passes(
        DATA,
        """
        gl.install()
        import joblib
        import statsmodels.api as sm
        from sklearn import linear_model

        class Mine(sm.OLS):
            pass

        def slopes():
            ridge = linear_model.Ridge().fit(x, y)
            return sm.OLS(y, x).fit().params[1], Mine(y, x).fit().params[1], ridge.coef_[1]

        def installing():
            gl.install()
            return sm.OLS.__module__

        found, module = joblib.Parallel(n_jobs=2)([joblib.delayed(slopes)(), joblib.delayed(installing)()])
        np.testing.assert_allclose(found, slopes())
        assert module == "gpu_linalg.statsmodels"
        """,
    )


def test_an_import_hook_of_the_old_kind_is_passed_over():
    passes("""
        import importlib.util

        class OldHook:
            def find_module(self, name, path=None):
                return None

        sys.meta_path.insert(0, OldHook())
        gl.install()
        assert importlib.util.find_spec("glum").name == "glum"
    """)


def test_an_unsupported_glum_keeps_its_classes_with_a_warning():
    passes("""
        import glum, warnings
        original, glum.__version__ = [glum.GeneralizedLinearRegressor], "99.0"
        gl.install()
        with warnings.catch_warnings(record=True) as caught:
            assert glum.GeneralizedLinearRegressor is original[0]
        assert len(caught) == 1 and "glum version 99.0" in str(caught[0].message)
    """)
