"""The public modules, and what they export."""

import importlib

import pytest

# Each with the package that it needs beyond the library's own dependencies.
MODULES = {
    "gpu_linalg": None,
    "gpu_linalg.diagnostics": None,
    "gpu_linalg.policy": None,
    "gpu_linalg.testing": None,
    "gpu_linalg.nn": None,
    "gpu_linalg.dask": "distributed",
    "gpu_linalg.glum": "glum",
    "gpu_linalg.sklearn": "sklearn",
    "gpu_linalg.statsmodels": "statsmodels",
}


def exports(module_name):
    """The module's functions and classes, by name. The test is skipped if the module's extra is not installed."""
    if needed := MODULES[module_name]:
        pytest.importorskip(needed)
    module = importlib.import_module(module_name)
    return {name: value for name in module.__all__ if callable(value := getattr(module, name))}
