"""The names in pickles. New pickles hold public ones, and the private ones that old pickles hold are still found."""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any


def pickle_as_public(package: str, *nested: type) -> None:
    """Make pickles name `package` for all in its `__all__`, and for the `nested` types that those objects hold."""
    names = vars(sys.modules[package])
    for public in (*(names[name] for name in names["__all__"]), *nested):
        members = vars(public).values() if isinstance(public, type) else ()
        for named in (public, *(member for member in members if isinstance(member, FunctionType))):
            module = getattr(named, "__module__", "")
            if module.startswith("gpu_linalg.") and "._" in module:
                named.__module__ = package


# The private modules that pickles of release 4517ad6 name, by the public module that has their names today.
_OLD_MODULES = {
    "gpu_linalg": (
        "_backends.errors",
        "_operations",
        "_operations.cholesky",
        "_operations.cholesky_solve",
        "_operations.crossproducts",
        "_operations.inquiry",
        "_operations.least_squares",
        "_operations.products",
        "_operations.quadratic",
        "_operations.residency",
        "_operations.resident",
        "_operations.triangular",
    ),
    "gpu_linalg.dask": ("_least_squares", "_products", "_resident"),
    "gpu_linalg.diagnostics": ("_history", "_record", "_summary"),
    "gpu_linalg.nn": ("_conv", "_gather", "_layer", "_linear"),
    "gpu_linalg.policy": ("_cost", "_current", "_errors", "_facts", "_settings"),
}
_HOMES = {f"{home}.{module}": home for home, modules in _OLD_MODULES.items() for module in modules}

# Two of them had a function `_restore`: the class that it made, and the keys of its arguments in that class's state.
_RESTORED = {
    "gpu_linalg._operations.resident": ("Resident", ("values",)),
    "gpu_linalg.nn._layer": ("Linear", ("weight", "bias", "activation")),
}


def _restore(kind: type[Any], keys: tuple[str, ...], *arguments: Any) -> Any:
    restored = object.__new__(kind)
    restored.__setstate__(dict(zip(keys, arguments, strict=True)))
    return restored


class _OldModules:
    """Stands in for an old module. It comes last among Python's finders, so a module that still exists wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        public = vars(importlib.import_module(_HOMES[module.__name__]))
        names: dict[str, Callable[..., Any]] = {name: value for name, value in public.items() if callable(value)}
        if module.__name__ in _RESTORED:
            kind, keys = _RESTORED[module.__name__]
            names["_restore"] = functools.partial(_restore, public[kind], keys)
        vars(module).update(names)


sys.meta_path.append(_OldModules())
