"""Rates and cards whose figures a test chooses, so that no route depends on the machine."""

from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._memory import fleet
from gpu_linalg.diagnostics._log_reader import LogReader
from gpu_linalg.diagnostics._replay import Replay
from gpu_linalg.diagnostics._workload import Workload
from gpu_linalg.policy._cost import CpuCosts, GpuCosts, OpCosts, Rates
from gpu_linalg.policy._ops import RATED


def flat_rates(**seconds):
    """An operation takes its pair of seconds on the CPU and the GPU, whatever its size. CUDA starts in one second."""

    def costs(op, cpu, gpu):
        return OpCosts(op, CpuCosts(cpu, *[0.0] * 10), GpuCosts(gpu, *[0.0] * 8))

    each = tuple(costs(op, *seconds.get(op, (1e-6, 2e-6))) for op in RATED)
    return Rates(name="flat", cpu_threads=1, startup_seconds=1.0, costs=each)


def install_card(monkeypatch):
    """A simulated one, which is found only when CUDA is started."""
    monkeypatch.setattr(fleet, "find_devices", lambda: ([Simulator(0, 2**26, 0)], ""))


def replayed(log):
    workload = Workload()
    for entry in LogReader([str(log)]):
        workload.add(entry)
    return Replay(workload)
