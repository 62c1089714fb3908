"""The policy in force. Every change is one assignment, so there is no lock for threads or a fork to trip over."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any

from gpu_linalg.policy._errors import PolicyError, nearest
from gpu_linalg.policy._settings import Policy, values_of
from gpu_linalg.policy._sources import Setting, from_environment
from gpu_linalg.policy._values import SETTINGS, is_unset, parse


@dataclass(slots=True)
class _Scope:
    """The overrides of all enclosing `policy_context` blocks."""

    overrides: dict[str, Any]
    applied: tuple[Policy, Policy]  # the process's policy when last seen, and the same with the overrides


_FIELDS = tuple(field.name for field in fields(Policy))
_scope: ContextVar[_Scope | None] = ContextVar("gpu_linalg_policy", default=None)
_from_code: Policy | None = None
_from_environment: Policy | None = None
_environment_settings: dict[str, Setting] = {}


def _read_environment() -> Policy:
    global _from_environment, _environment_settings
    _environment_settings = from_environment()
    policy = _from_environment = Policy(**values_of(_environment_settings))
    return policy


def get_policy() -> Policy:
    """The policy in force in this thread or task.

    Returns
    -------
    Policy
        The one given to `set_policy`, or else the environment's, which is read at first use. The fields of any open
        `policy_context` blocks are on top.

    Raises
    ------
    PolicyError
        If a `GPU_LINALG_*` variable, or the profile that one names, cannot be used.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> with gl.policy_context(mode="cpu"):
    ...     gl.get_policy().mode
    'cpu'
    """
    process = _from_code or _from_environment or _read_environment()
    scope = _scope.get()
    if scope is None:
        return process
    seen, policy = scope.applied
    if seen is not process:
        policy = replace(process, **scope.overrides)
        scope.applied = (process, policy)
    return policy


def set_policy(policy: Policy) -> None:
    """Replace the whole policy, for every thread.

    The environment no longer counts. Open `policy_context` blocks keep their overrides on top.

    Parameters
    ----------
    policy : Policy
        The new policy.

    Raises
    ------
    TypeError
        If `policy` is not a `Policy`.

    Examples
    --------
    To change one field and keep the rest:

    >>> import dataclasses
    >>> import gpu_linalg as gl
    >>> before = gl.get_policy()
    >>> gl.set_policy(dataclasses.replace(before, verify="1%"))
    >>> gl.get_policy().verify
    0.01
    >>> gl.set_policy(before)
    """
    global _from_code
    if not isinstance(policy, Policy):
        raise TypeError(f"set_policy takes a Policy, such as Policy(mode='cpu'), not {policy!r}")
    _from_code = policy


@contextmanager
def policy_context(**fields: object) -> Iterator[Policy]:
    """Override some fields of the policy inside a `with` block, for this thread or task alone.

    Blocks nest. An asyncio task inherits the overrides, but a thread does not.

    Parameters
    ----------
    **fields
        Fields of `Policy`, in any spelling that it takes.

    Yields
    ------
    Policy
        The policy in force inside the block.

    Raises
    ------
    PolicyError
        If a field is unknown, or its value is not allowed.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> with gl.policy_context(mode="cpu"), gl.policy_context(deterministic=True) as policy:
    ...     policy.mode, policy.deterministic
    ('cpu', True)
    """
    outer = _scope.get()
    overrides = dict(outer.overrides) if outer else {}
    for field, value in fields.items():
        if field not in _FIELDS:
            raise PolicyError(f"The policy has no field {field!r}. Did you mean {nearest(field, _FIELDS)}?")
        if not is_unset(value):
            overrides[field] = parse(field, value) if field in SETTINGS else value
    process = _from_code or _from_environment or _read_environment()
    policy = replace(process, **overrides)
    token = _scope.set(_Scope(overrides, (process, policy)))
    try:
        yield policy
    finally:
        _scope.reset(token)


def settings_with_sources() -> dict[str, Setting]:
    """Each field of the policy in force, with where its value came from."""
    policy, scope = get_policy(), _scope.get()

    def source(field: str) -> str:
        if scope and field in scope.overrides:
            return "policy_context"
        if _from_code:
            return "set_policy"
        return _environment_settings[field].source if field in _environment_settings else "default"

    return {field: Setting(getattr(policy, field), source(field)) for field in _FIELDS}


def forget_policy() -> None:
    """Undo `set_policy`, and read the environment again at the next use."""
    global _from_code, _from_environment
    _from_code = _from_environment = None
