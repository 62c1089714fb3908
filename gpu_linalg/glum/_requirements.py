"""The releases of glum and tabmat whose private methods this package overrides."""

from gpu_linalg._extras import import_for, is_within, remedy_for

# From the first release, up to but without the second. The `glum` extra in pyproject.toml says the same.
SUPPORTED = {"glum": ("3.4.1", "3.5"), "tabmat": ("4.2", "5")}
REQUIREMENTS = [f"{name}>={first},<{end}" for name, (first, end) in SUPPORTED.items()]


def require_glum() -> None:
    for name, (first, end) in SUPPORTED.items():
        version = getattr(import_for("glum", name, REQUIREMENTS), "__version__", "unknown")
        if not is_within(version, first, end):
            remedy = remedy_for(REQUIREMENTS)
            raise ImportError(f"gpu_linalg.glum does not support {name} version {version}. {remedy}", name=name)
