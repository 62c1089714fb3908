import pytest

from gpu_linalg._backends.host import native, pools


@pytest.fixture
def four_threads(monkeypatch):
    """The team at work, however few cores the machine has."""
    monkeypatch.setattr(pools, "cpu_threads", lambda: 4)


@pytest.fixture(params=["native", "Python"])
def with_and_without_loops(request, monkeypatch):
    """As if the library of the CPU's loops had been built or not."""
    if request.param == "Python":
        monkeypatch.setattr(native, "library", lambda: None)
    elif native.library() is None:
        pytest.skip("needs the library of native loops")
