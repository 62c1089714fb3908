import pytest

pytest.importorskip("sklearn")
pytest.register_assert_rewrite("tests.sklearn.comparing")
