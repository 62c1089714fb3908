"""How fast a card's link to the host is. CUDA does not say, but NVML, which comes with the driver, does."""

from typing import Any

from gpu_linalg._backends.cuda.driver import attribute, checked, cu
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.policy._cards import pcie_rate

# That of a Grace Hopper. A card that shares the host's memory system may still list a token PCIe link.
_COHERENT_LINK_BYTES = 450e9


def link_rate_of(device: Any) -> float:
    """Nominal bytes per second each way; 0 if unknown."""
    try:
        if attribute(device, "INTEGRATED") or attribute(device, "PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES"):
            return _COHERENT_LINK_BYTES
        return _pcie_rate_at(checked(cu.cuDeviceGetPCIBusId(32, device)).partition(b"\0")[0].decode())
    except Exception as error:  # a container may lack NVML, older bindings its module, and a virtual card may refuse
        reraise_if_from_handler(error)
        return 0.0


def _pcie_rate_at(bus_id: str) -> float:
    from cuda.bindings import nvml

    nvml.init_v2()
    try:
        card = nvml.device_get_handle_by_pci_bus_id_v2(bus_id)
        # An idle card lowers its generation to save power. Its width stays, and shows a narrow slot or riser.
        generation = nvml.device_get_max_pcie_link_generation(card)
        return pcie_rate(generation, nvml.device_get_curr_pcie_link_width(card))
    finally:
        nvml.shutdown()
