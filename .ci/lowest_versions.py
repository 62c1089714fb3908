"""Prints the lowest version that pyproject.toml allows of Python, and then of each package, as `name==version`."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [line for lines in project["optional-dependencies"].values() for line in lines]
for requirement in map(Requirement, [f"python{project['requires-python']}", *project["dependencies"], *extras]):
    for bound in requirement.specifier:
        if bound.operator == ">=":
            print(f"{requirement.name}=={bound.version}")
