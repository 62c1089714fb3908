"""Chooses the quick tier, which has every test that is neither `slow` nor `exclusive`, but few of its cases."""

import zlib
from collections import defaultdict

_MOST_CASES = 2


def quick(items):
    """The cases on a real GPU are chosen apart from the others, so that each tier is whole without the other."""
    tests = defaultdict(list)
    # Shuffled, the same way in every process, or the first value of each parameter would be in most cases.
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        if not (item.get_closest_marker("slow") or item.get_closest_marker("exclusive")):
            tests[item.nodeid.partition("[")[0], item.get_closest_marker("gpu") is not None].append(item)
    seen_by_file = defaultdict(set)
    for (name, on_gpu), cases in tests.items():
        # On a card, another shape or type may mean another kernel to compile, so a test gets one case.
        yield from cases[:1] if on_gpu else _with_new_values(cases, seen_by_file[name.partition("::")[0]])


def _with_new_values(cases, seen):
    """The cases that bring up the most values of their parameters that are not yet in `seen`."""
    values = {case: _values(case) for case in cases}
    wanted = set().union(*values.values())
    for _ in range(_MOST_CASES):
        best = max(cases, key=lambda case: len(values[case] - seen))
        yield best
        seen |= values[best]
        if wanted <= seen:
            return


def _values(case):
    """By identity, since arrays have no equality. Cases from the same list of values share its objects."""
    parameters = case.callspec.params if hasattr(case, "callspec") else {}
    return {(name, id(value)) for name, value in parameters.items()}
