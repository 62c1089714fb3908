import numpy as np
import pytest

from tests.contract.conftest import emulation, one_limit  # noqa: F401


@pytest.fixture(autouse=True)
def _quiet_under_one_limit(one_limit):  # noqa: F811
    """NumPy, which is run beside each expression, would warn of the special values."""
    with np.errstate(all="ignore"):
        yield
