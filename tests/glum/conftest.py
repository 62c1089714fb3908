import logging

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def _one_openmp_thread():
    """glum and tabmat start a parallel loop for every small step, and on a busy machine each waits for all cores."""
    with threadpool_limits(1, "openmp"):
        yield


@pytest.fixture(autouse=True)
def least_entries(monkeypatch):
    """The tests' small problems are routed as large ones are. Returns the real limit."""
    from gpu_linalg.glum import _sources

    limit = _sources._LEAST_ENTRIES
    monkeypatch.setattr(_sources, "_LEAST_ENTRIES", 0)
    return limit


@pytest.fixture
def uploads(caplog):
    """Returns the size in bytes of each resident array uploaded so far."""
    caplog.set_level(logging.DEBUG, logger="gpu_linalg")

    def sizes():
        events = [record.event for record in caplog.records if hasattr(record, "event")]
        return [event["bytes"] for event in events if event["kind"] == "upload"]

    return sizes
