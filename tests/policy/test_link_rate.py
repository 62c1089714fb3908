"""Asking NVML for a card's link."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._memory.fleet import current_fleet

bindings = pytest.importorskip("cuda.bindings")


@pytest.fixture
def rate_with(monkeypatch):
    from gpu_linalg._backends.cuda import link_rate

    def rate_with(width, coherent=False):
        users = []
        nvml = SimpleNamespace(
            init_v2=lambda: users.append(1),
            shutdown=users.pop,
            device_get_handle_by_pci_bus_id_v2={"0000:3B:00.0": 7}.__getitem__,
            device_get_max_pcie_link_generation={7: 3}.__getitem__,
            device_get_curr_pcie_link_width=width,
        )
        monkeypatch.setitem(sys.modules, "cuda.bindings.nvml", nvml)
        monkeypatch.setattr(bindings, "nvml", nvml, raising=False)
        monkeypatch.setattr(link_rate, "attribute", lambda device, name: coherent)
        monkeypatch.setattr(link_rate, "cu", SimpleNamespace(cuDeviceGetPCIBusId=lambda *_: (0, b"0000:3B:00.0\0  ")))
        rate = link_rate.link_rate_of(0)
        assert not users
        return rate

    return rate_with


def test_the_generation_and_the_width_give_the_rate(rate_with):
    assert rate_with(lambda card: 8) == pytest.approx(7.88e9, rel=0.001)


def test_a_refusal_leaves_it_unknown(rate_with):
    def refuse(card):
        raise RuntimeError("not supported")

    assert rate_with(refuse) == 0


def test_a_card_on_the_hosts_memory_system_ignores_pcie(rate_with):
    assert rate_with(lambda card: 1, coherent=True) > 100e9


@pytest.mark.gpu
def test_a_real_card_names_its_link():
    with gl.policy_context(mode="gpu"):
        gl.gram(np.ones((4, 4)))
    assert 1e9 < current_fleet().gpus[0].device.card.link_bytes_per_second < 1e12
