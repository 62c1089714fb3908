"""A card's limit holds without a lock, also while the driver is busy with another thread's request."""

from types import SimpleNamespace

import pytest

import gpu_linalg as gl
from gpu_linalg._backends.errors import OutOfDeviceMemory
from gpu_linalg._memory.card_memory import CardMemory, NoRoom

POLICY = gl.Policy(memory_limit=10_000)


@pytest.fixture
def driver():
    return SimpleNamespace(card=SimpleNamespace(memory=2**30), allocate=lambda nbytes: 256, free=lambda address: None)


def test_memory_that_is_being_allocated_counts(driver):
    memory, plain = CardMemory(driver), driver.allocate

    def meanwhile(nbytes):
        driver.allocate = plain
        with pytest.raises(NoRoom):
            memory.allocate(4001, POLICY)
        memory.allocate(4000, POLICY)
        return plain(nbytes)

    driver.allocate = meanwhile
    memory.open_arena("worker", 6000, POLICY)
    assert (memory.held, memory.pooled) == (4000, 6000)


def test_an_arena_that_is_being_freed_does_not_count(driver):
    memory = CardMemory(driver)
    memory.open_arena("worker", 6000, POLICY)
    driver.free = lambda address: memory.allocate(10_000, POLICY)
    memory.close_arena("worker")
    assert (memory.held, memory.pooled) == (10_000, 0)


@pytest.mark.parametrize("error", [OutOfDeviceMemory, KeyboardInterrupt])
def test_an_allocation_that_fails_takes_nothing_of_the_limit(driver, error):
    def refuse(nbytes):
        raise error("refused")

    memory, plain, driver.allocate = CardMemory(driver), driver.allocate, refuse
    with pytest.raises(error):
        memory.allocate(6000, POLICY)
    driver.allocate = plain
    assert memory.allocate(10_000, POLICY).nbytes == 10_000
