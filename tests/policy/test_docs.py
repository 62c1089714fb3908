"""docs/configuration.md keeps up with the code."""

import dataclasses
import re
from pathlib import Path

from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import CpuCosts, GpuCosts, TypeCosts
from gpu_linalg.policy._sources import VARIABLES

PAGE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")


def test_exactly_the_known_variables_are_listed():
    assert set(re.findall(r"GPU_LINALG_[A-Z_]+", PAGE)) == set(VARIABLES)


def test_every_field_and_cost_is_described():
    names = {field.name for field in dataclasses.fields(Policy)} | {*CpuCosts._fields, *GpuCosts._fields}
    names |= set(TypeCosts._fields)
    assert names - set(re.findall(r"`(\w+)`", PAGE)) == set()


def test_the_sample_profiles_load(profile):
    samples = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert samples
    for sample in samples:
        assert Policy.from_file(profile(sample)) != Policy()
