"""The cards: what each can do, and why one is not used."""

from collections.abc import Collection

from gpu_linalg._backends.cuda.compatibility import dotted
from gpu_linalg._backends.device.protocol import COMPILER, SOLVER
from gpu_linalg._backends.errors import DeviceFault, Unsupported
from gpu_linalg._cli.doctor.findings import Finding
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.gpu import Worker
from gpu_linalg.diagnostics._text import size
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cards import arithmetic_of, float32_flops
from gpu_linalg.policy._facts import Card

_LEAST_FAST_SPEED = 0.25  # of float32's; cards run float64 at 1/3 or more, or else at 1/24 or less


def card_findings(policy: Policy, reported: Collection[str]) -> list[Finding]:
    """CUDA has started. `reported` names the libraries that are already known to work on no card."""
    fleet, findings = current_fleet(), []
    workers = {worker.ordinal: worker for worker in fleet.select(policy).workers}
    for gpu in fleet.gpus:
        card, ordinal = gpu.device.card, gpu.device.ordinal
        worker = workers.get(ordinal)
        text = f"{card.name}, {size(card.memory)}, compute capability {dotted(card.capability)}"
        if gpu.device.unsupported and "cuBLAS" in reported:
            findings.append(Finding(f"GPU {ordinal}", f"{text}; not used, for want of a cuBLAS that suits it", "note"))
            continue
        if refusal := gpu.device.unsupported or (worker and _refusal_to_open(worker)):
            text, wanted = f"{text}; not used: {refusal.cause}", ordinal in fleet.named_by(policy)
            findings.append(Finding(f"GPU {ordinal}", text, "problem" if wanted else "note", refusal.fix))
            continue
        findings += [Finding(f"GPU {ordinal}", text if worker else f"{text}; not used"), *_types(card)]
        for library in (SOLVER, COMPILER) if worker else ():
            if library not in reported and (cause := gpu.device.lacks(library)):
                findings.append(Finding(f"  {library}", cause, "note"))
    explained = any(finding.name.startswith("GPU") and finding.level != "ok" for finding in findings)
    return findings + _selection_findings(policy, explained=explained)


def _refusal_to_open(worker: Worker) -> Unsupported | None:
    """A card that cuBLAS turns down is set aside here, so that the self-test does not fail on it call by call."""
    try:
        return worker.run(lambda claimed: None)
    except Unsupported as refusal:
        worker.gpu.set_aside(str(refusal))
        return refusal
    except DeviceFault:  # the self-test reports it
        return None


def _selection_findings(policy: Policy, *, explained: bool) -> list[Finding]:
    gpus, selection, findings = current_fleet().gpus, current_fleet().select(policy), []
    if gpus and policy.devices != "all" and max(policy.devices) >= len(gpus):
        text = f"the policy names GPU {max(policy.devices)}, but the last one is {len(gpus) - 1}"
        findings.append(
            Finding("devices", text, "note" if selection.workers else "problem", "unset GPU_LINALG_DEVICES")
        )
    elif gpus and not selection.workers and not explained:
        findings.append(Finding("devices", selection.note, "problem"))
    elif not gpus:
        findings.append(Finding("GPUs", f"none: {selection.note}", "note"))
    if policy.mode == "gpu" and not selection.workers:
        findings.append(
            Finding("mode", "gpu, so every call raises DeviceError", "problem", "export GPU_LINALG_MODE=auto")
        )
    return findings


def _types(card: Card) -> list[Finding]:
    findings = []
    for dtype, (speed, tensor_cores) in arithmetic_of(card).items():
        facts = ["fast" if speed >= _LEAST_FAST_SPEED else "slow"]
        if flops := speed * float32_flops(card):
            facts.append(f"nominally {flops / 1e12:,.{0 if flops >= 1e13 else 2}f} Tflop/s")
        if speed != 1:
            facts.append(f"{speed:g} times float32" if speed > 1 else f"1/{1 / speed:g} of float32")
        findings.append(Finding(f"  {dtype}", ", ".join(facts + ["on tensor cores"] * tensor_cores)))
    return findings
