"""What `isinstance` says of a drop-in that has taken its original's place."""

import sys
from abc import ABCMeta
from typing import Any

from gpu_linalg._install import is_installed


class StandIn(ABCMeta):
    """A GEE is a GLM, so a class that a program knows as `GLM` answers for the one that it names as `_original`."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__instancecheck__(_answering(cls), instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(_answering(cls), subclass)


def is_bound_to_its_name(drop_in: type) -> bool:
    """In the original's own module, as patching does. `install` leaves those variables alone."""
    original: type = vars(drop_in)["_original"]
    return vars(sys.modules[original.__module__])[original.__name__] is drop_in


def _answering(kind: type) -> type:
    original: type | None = vars(kind).get("_original")
    return original if original and (is_installed() or is_bound_to_its_name(kind)) else kind
