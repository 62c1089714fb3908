"""How a bad setting is reported."""

from collections.abc import Iterable

from gpu_linalg._loading import load


class PolicyError(ValueError):
    """A setting, or a profile file, that cannot be used.

    It is a `ValueError`. Its message names the setting, the value and what is allowed.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> try:
    ...     gl.Policy(mode="fast")
    ... except gl.PolicyError as error:
    ...     "fast" in str(error)
    True
    """


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that a mistyped one most resembles."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    return by_lower_case[load("difflib").get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)[0]]
