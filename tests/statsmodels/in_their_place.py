"""A pytest plugin that puts our classes in the place of statsmodels', before its own tests are imported."""

import os
import sys

import statsmodels.api
import statsmodels.formula.api

import gpu_linalg as gl
import gpu_linalg.statsmodels as ours


def rebind(assign=setattr):
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "statsmodels"]
    for name in ours.__all__:
        kind = getattr(ours, name)
        for module in modules:
            if vars(module).get(name) is kind._original:
                assign(module, name, kind)
        assign(statsmodels.formula.api, name.lower(), kind.from_formula)


def pytest_configure():
    # In the mode "auto", problems as small as theirs would be left to the original.
    assert os.environ["GPU_LINALG_MODE"] == gl.get_policy().mode != "auto"
    rebind()
    assert statsmodels.api.OLS is ours.OLS
