"""Telling which library made a container, without importing any."""

import functools
import sys

_KNOWN = frozenset({"dask", "narwhals", "pandas", "polars", "pyarrow", "xarray"})


def library_of(value: object) -> str | None:
    """One of those whose containers know more about their entries than their `__array__` tells."""
    kind: type = type(value)
    return _library_defining(kind)


def is_scipy_sparse(value: object) -> bool:
    """A library that is not imported yet cannot have made the value."""
    return bool((sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value))


@functools.lru_cache(maxsize=256)
def _library_defining(kind: type) -> str | None:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((package for package in packages if package in _KNOWN), None)
