"""The settings that decide where a call runs."""

from gpu_linalg._pickling import pickle_as_public
from gpu_linalg.policy._cost import CpuCosts, GpuCosts, OpCosts, Rates, TypeCosts
from gpu_linalg.policy._current import get_policy, policy_context, set_policy
from gpu_linalg.policy._errors import PolicyError
from gpu_linalg.policy._facts import Machine, Work
from gpu_linalg.policy._settings import Policy

__all__ = ["Policy", "PolicyError", "get_policy", "policy_context", "set_policy"]

pickle_as_public(__name__, CpuCosts, GpuCosts, Machine, OpCosts, Rates, TypeCosts, Work)
