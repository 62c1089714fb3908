import pytest

from tests.support.oracle import one_blas_thread


@pytest.fixture(autouse=True)
def _quick_simulation(request):
    """Simulated devices compute with NumPy. The host route keeps its threads, since they are under test."""
    if "route" in request.fixturenames and request.getfixturevalue("route").simulated:
        with one_blas_thread():
            yield
    else:
        yield


@pytest.fixture
def one_limit(request):
    """On a tight route, one limit for the whole test: so small that the larger arrays are partly streamed."""
    if "route" in request.fixturenames:
        with request.getfixturevalue("route").limited(0, indivisible_bytes=1024):
            yield
    else:
        yield


@pytest.fixture
def emulation(request, monkeypatch, tmp_path_factory):
    if "route" in request.fixturenames and request.getfixturevalue("route").name == "emulated":
        from tests.cards.entries import emulate

        emulate(tmp_path_factory.getbasetemp(), monkeypatch)
