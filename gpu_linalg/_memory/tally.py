"""What really happened during a call, gathered for its record."""

from dataclasses import dataclass

from gpu_linalg._backends.errors import DeviceFault, DeviceLost
from gpu_linalg._memory.gpu import Gpu


@dataclass(slots=True)
class Tally:
    devices: tuple[int, ...] = ()
    stripes: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    kernels: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    failover: str | None = None  # the reason, if work had to leave the device that it was given to
    replanned: bool = False  # whether more was done than the plan's shares, or something else

    def note_kernel(self, name: str) -> None:
        if name not in self.kernels:
            self.kernels += (name,)

    def note_fault(self, gpu: Gpu, fault: DeviceFault, reason: str = "device_failed") -> None:
        """Keep the cause for the record, and set the card aside if it is lost."""
        self.faults += (f"GPU {gpu.device.ordinal}: {fault}",)
        if isinstance(fault, DeviceLost):
            self.failover = reason
            gpu.set_aside(str(fault))
