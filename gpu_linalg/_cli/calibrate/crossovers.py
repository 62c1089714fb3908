"""From what size on a profile predicts the GPU to be the faster route."""

from gpu_linalg._cli.calibrate.probes import PROBES, footprint
from gpu_linalg._cli.explain.stand_ins import fleet_of, with_resident
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Probe
from gpu_linalg._plan.router import work_of
from gpu_linalg.diagnostics._text import number, shapes, table
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._facts import Card, Machine

_SIZES = [round(10 ** (tenth / 10)) for tenth in range(20, 91)]


def crossover(probe: Probe, card: Card, rates: Rates, most_bytes: int, *, resident: bool) -> Call | None:
    """The smallest call from which on every larger one, up to `most_bytes`, is predicted faster on the GPU."""
    machine, smallest = Machine("ready", 1, most_bytes, rates.cpu_threads, 0.0), None
    workers = fleet_of(card, Policy()).select(Policy()).workers
    for call in map(probe.bind, reversed(_SIZES)):
        if footprint(call) <= most_bytes:
            cpu, gpu = predict(work_of(with_resident(call) if resident else call, workers, most_bytes), rates, machine)
            if cpu <= gpu:
                break
            smallest = call
    return smallest


def crossover_table(card: Card, rates: Rates, most_bytes: int) -> list[str]:
    rows = [("op", "kind", "from the host", "largest operand resident")]
    for probe in PROBES:
        found = [crossover(probe, card, rates, most_bytes, resident=held) for held in (False, True)]
        cells = [f"{number(float(f'{c.flops:.2g}'))} flops ({shapes(c.shapes[:1])})" if c else "never" for c in found]
        rows.append((probe.bind(_SIZES[0]).op, probe.name, cells[0], cells[1]))
    return table(rows, text_columns=4)
