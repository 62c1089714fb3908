import pytest

pytest.importorskip("statsmodels")
