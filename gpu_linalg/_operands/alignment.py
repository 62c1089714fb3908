"""Warning when entries that are paired by position bear different labels."""

import itertools
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from gpu_linalg._caller import caller
from gpu_linalg._operands.labels import Origin, axis_labels

# A design makes each name when it is asked for, which would soon take longer than the product.
_MOST_COMPARED_NAMES = 2000


class _Side(NamedTuple):
    """One labelled dimension of an operand."""

    title: str
    labels: Any


def warn_if_misaligned(origins: Sequence[Origin | None], axes: Iterable[Sequence[Hashable]]) -> None:
    """At most once. `axes` names each operand's dimensions, and those of one name are paired up."""
    if sum(map(bool, origins)) < 2:
        return
    labelled = [_sides_by_axis(origin, own) for origin, own in zip(origins, axes, strict=True) if origin]
    for first, second in itertools.combinations(labelled, 2):
        for axis in [axis for axis in first if axis in second]:
            if clash := _clash(first[axis], second[axis]):
                _warn(clash[0].title, clash[1].title)
                return


def warn_if_reordered(columns: Sequence[str], origin: Origin, dimensions: Iterable[int]) -> None:
    """A design makes up names for its `columns`, so only the same ones in another order show a mistake."""
    if len(columns) > _MOST_COMPARED_NAMES:
        return
    labelled, names = axis_labels(origin.container), list(columns)
    for dimension in dimensions if labelled else ():
        labels = [] if labelled[dimension] is None else list(map(str, labelled[dimension]))
        if labels != names and sorted(labels) == sorted(names):
            _warn("the columns of the design", _title(origin.name, dimension % len(labelled), len(labelled)))
            return


def _warn(first: str, second: str) -> None:
    message = (
        f"the labels of {first} differ from those of {second}, but they are "
        "paired by position. Reindex one to match the other, or pass its to_numpy() if the order is right"
    )
    warnings.warn(message, stacklevel=caller()[2])


def _sides_by_axis(origin: Origin, axes: Sequence[Hashable]) -> dict[Hashable, list[_Side]]:
    sides: dict[Hashable, list[_Side]] = {}
    dimensions = axis_labels(origin.container)
    for dimension, (labels, axis) in enumerate(zip(dimensions, axes, strict=False)):
        if labels is not None:
            sides.setdefault(axis, []).append(_Side(_title(origin.name, dimension, len(dimensions)), labels))
    return sides


def _title(name: str, dimension: int, ndim: int) -> str:
    if ndim == 2:
        return f"the {('rows', 'columns')[dimension]} of {name}"
    return name if ndim == 1 else f"dimension {dimension} of {name}"


def _clash(first: list[_Side], second: list[_Side]) -> tuple[_Side, _Side] | None:
    """A square matrix may label its rows and columns in different terms, and then only one of them need agree."""
    pairs = list(itertools.product(first, second))
    differing = [(a, b) for a, b in pairs if _differ(a.labels, b.labels)]
    if len(differing) < len(pairs):
        differing = [(a, b) for a, b in differing if set(a.labels) == set(b.labels)]
    return differing[0] if differing else None


def _differ(a: Any, b: Any) -> bool:
    if len(a) != len(b) or len(a) < 2:  # one is broadcast, or there is no other way to pair them
        return False
    both_indexes = not isinstance(a, list) and not isinstance(b, list)
    if both_indexes and a.equals(b):
        return False
    if _are_defaults(a) or _are_defaults(b):
        # They say nothing, unless the other side has the same numbers and was reordered.
        return _are_positions(a) and _are_positions(b) and not (_are_defaults(a) and _are_defaults(b))
    if both_indexes:  # `equals` tells nullable integers from plain ones, and one time zone from another
        return a.dtype == b.dtype or not a.astype(object).equals(b.astype(object))
    return list(map(str, a)) != list(map(str, b))


def _are_positions(labels: Any) -> bool:
    """0 to n − 1, in any order."""
    if isinstance(labels, list) or labels.dtype.kind not in "iu" or labels.hasnans:
        return False
    return bool(labels.min() == 0 and labels.max() == len(labels) - 1 and labels.is_unique)


def _are_defaults(labels: Any) -> bool:
    """What pandas and polars make up when they are given none."""
    if isinstance(labels, list):
        return all(label == f"column_{position}" for position, label in enumerate(labels))
    return _are_positions(labels) and bool(labels.is_monotonic_increasing)
