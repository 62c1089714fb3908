"""Puts the drop-in classes in the originals' place, for everyone but the packages that they come from.

A module's own variables are left alone: `super(OLS, self)` inside statsmodels must still mean its class. Only what
others get when they ask the module for a name changes.
"""

import copyreg
import functools
import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any

_LINEAR, _DISCRETE = ("OLS", "WLS"), ("Logit", "Probit", "Poisson")
_STATSMODELS = (*_LINEAR, "GLM", *_DISCRETE)
_REGRESSORS = ("LinearRegression", "Ridge", "RidgeCV", "PoissonRegressor", "GammaRegressor", "TweedieRegressor")
# The public modules that users import the originals from.
PLACES = {
    "statsmodels.api": _STATSMODELS,
    "statsmodels.formula.api": tuple(name.lower() for name in _STATSMODELS),
    "statsmodels.regression.linear_model": _LINEAR,
    "statsmodels.genmod.api": ("GLM",),
    "statsmodels.genmod.generalized_linear_model": ("GLM",),
    "statsmodels.discrete.discrete_model": _DISCRETE,
    "sklearn.linear_model": (*_REGRESSORS, "LogisticRegression"),
    "glum": ("GeneralizedLinearRegressor", "GeneralizedLinearRegressorCV"),
}
_NAMES = frozenset(name for names in PLACES.values() for name in names)
_PACKAGES = frozenset(place.partition(".")[0] for place in PLACES)


def install() -> None:
    """Make statsmodels, scikit-learn and glum hand out this library's classes in place of their own.

    From now on, ``sm.OLS``, ``smf.glm``, ``from sklearn.linear_model import Ridge`` and the like give the classes of
    `gpu_linalg.statsmodels`, `gpu_linalg.sklearn` and `gpu_linalg.glum`. Originals that the calling script or notebook
    has already imported by name are replaced too. Models that exist already stay as they are.

    It imports none of the three packages, and they need not be installed. Calling it again does no harm. The command
    ``gpu-linalg run script.py`` calls it before the script starts.

    Warns
    -----
    RuntimeWarning
        When a class is first used, if the installed release of glum is not supported. Its own classes then stay.

    Examples
    --------
    >>> import subprocess, sys
    >>> program = '''
    ... import gpu_linalg as gl
    ... gl.install()
    ... import statsmodels.api as sm
    ... print(sm.OLS.__module__)
    ... '''
    >>> subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    'gpu_linalg.statsmodels'
    """
    if not is_installed():
        sys.meta_path.insert(0, _Finder)
    for place in PLACES:
        if module := sys.modules.get(place):
            _redirect(module)
    variables = sys._getframe(1).f_globals
    variables.update({name: ours for name, value in [*variables.items()] if (ours := _stand_in(value)) is not value})


def is_installed() -> bool:
    return _Finder in sys.meta_path


class _Finder:
    """Lets the other finders find a place, and redirects it once it has been imported."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in PLACES:
            return None
        others = [finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _redirect(module)


class _Redirected(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name not in _NAMES or _needs_originals(sys._getframe(1).f_globals.get("__name__", "")):
            return found
        return _stand_in(found)

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib and Dask send a function with the modules that it uses, and know a module only by its exact class."""
        return importlib.import_module, (self.__name__,)


def _redirect(module: ModuleType) -> None:
    for name in PLACES[module.__name__]:
        original = vars(module).get(name)
        # pickle finds a class by asking its module, and refuses an object whose class is not the one that it gets.
        if isinstance(original, type) and original.__module__ == module.__name__:
            copyreg.pickle(original, _reduce_to_stand_in)
    module.__class__ = _Redirected


def _reduce_to_stand_in(model: Any) -> tuple[Any, ...]:
    return object.__new__, (_stand_in(type(model)),), model.__getstate__()


def _needs_originals(asker: str) -> bool:
    """The packages build other models on these classes, and so do the drop-ins. Their tests count as users."""
    package, *inner = str(asker).split(".")
    return package in (*_PACKAGES, "gpu_linalg") and "tests" not in inner


def _stand_in(found: Any) -> Any:
    """Ours for an original class or its `from_formula`. Anything else is returned as it is."""
    if type(found) is MethodType and issubclass(type(found.__self__), type):
        ours = _stand_in(found.__self__)
        return found if ours is found.__self__ else getattr(ours, found.__name__)
    if not issubclass(type(found), type) or found.__name__ not in _NAMES:
        return found
    package = found.__module__.partition(".")[0]
    ours = getattr(_drop_ins(package), found.__name__, found) if package in _PACKAGES else found
    return ours if issubclass(ours, found) else found


@functools.cache
def _drop_ins(package: str) -> ModuleType | None:
    try:
        return importlib.import_module(f"gpu_linalg.{package}")
    except ImportError as error:
        warnings.warn(f"the fits of {package} are left to its own classes: {error}", RuntimeWarning, stacklevel=4)
        return None
