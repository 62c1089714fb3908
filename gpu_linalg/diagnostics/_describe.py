"""A record in words. Built only when someone reads it."""

from gpu_linalg.diagnostics._reasons import MEANINGS
from gpu_linalg.diagnostics._record_fields import RecordFields
from gpu_linalg.diagnostics._text import counted, duration, number, printable, shapes, size


def _measure(record: RecordFields, threshold: str) -> tuple[int, str]:
    """The call's own figure that a threshold is held against, and its unit."""
    if not threshold.endswith("_rows"):
        return record.flops, "flops"
    if record.work is not None:
        return record.work.rows, "rows"
    return (record.shape[0][0] if record.shape and record.shape[0] else 0), "rows"


def _comparison(record: RecordFields, name: str, limit: float) -> str:
    value, unit = _measure(record, name)
    # Rounding must not make "1e8 is below 1e8".
    digits = 17 if value != limit and number(value) == number(limit) else 3
    relation = "is below" if value < limit else "meets"
    return f"{number(value, digits)} {unit} {relation} {name} = {number(limit, digits)}"


def _predictions(record: RecordFields) -> str:
    return " and ".join(f"{duration(seconds)} on the {route.upper()}" for route, seconds in record.predicted.items())


def _corrections(record: RecordFields) -> list[str]:
    machine = record.machine
    factors = {"CPU": machine.cpu_correction, "GPU": machine.gpu_correction} if machine else {}
    return [
        f"the {route}'s time is corrected by a factor of {factor:g}, from earlier calls"
        for route, factor in factors.items()
        if factor != 1
    ]


def _type(record: RecordFields) -> str:
    return f"sparse {record.dtype}" if "sparse" in record.layouts else record.dtype


def _cause(record: RecordFields) -> str:
    reason, work, machine = record.reason, record.work, record.machine
    general = MEANINGS.get(reason, f"the reason is {reason}")
    flops = f"{number(record.flops)} flops"
    later = f" and {work.later_passes} more passes over the rows" if work and work.later_passes else ""
    forecast = f"{flops}{later} are predicted to take {_predictions(record)}" if record.predicted else flops
    if reason in ("below_threshold", "above_threshold"):
        numbers = [(name, limit) for name, limit in record.thresholds.items() if limit != "auto"]
        if numbers:
            return " and ".join(_comparison(record, name, limit) for name, limit in numbers)
    if reason == "startup_cost":
        earlier = duration(machine.forgone if machine else 0.0)
        ahead = f", or would save on {work.repeats} such calls" if work and work.repeats > 1 else ""
        if machine and machine.forgone_in_step:
            ahead += " and on the rest of their steps"
        return (
            f"starting CUDA takes about {duration(record.startup_seconds)}, more than a GPU, if there is one, would "
            f"have saved so far{ahead}: {earlier} on earlier calls, and this call's {forecast}"
        )
    if reason == "below_threshold":
        return f"a GPU would not pay: {forecast}"
    if reason == "predicted_faster":
        return f"the GPU pays, transfers included: {forecast}"
    if reason == "trial" and machine:
        return f"the {machine.trial.upper()} is being timed, in case its prediction is wrong: {forecast}"
    if reason == "does_not_fit" and work and machine:
        return (
            f"the smallest piece of the call needs {size(work.least_bytes)} of device memory, "
            f"and {size(machine.room)} is available within memory_limit"
        )
    if reason == "unsupported_type" and record.kernel == "take":
        return f"rows are picked on a GPU only if it holds them all, in a type that it takes ({_type(record)}, {flops})"
    if reason == "unsupported_type":
        cause = "an operand is sparse, in a call or a type that no GPU takes" if "sparse" in record.layouts else general
        return f"{cause} ({_type(record)}, {flops})"
    if reason == "unsupported_option":
        return f"the fit was left to {record.kernel} (X of shape {shapes(record.shape)})"
    if reason in ("empty", "invalid_input", "converted"):
        return f"{general} (shapes {shapes(record.shape)})" if record.shape else general
    return f"{general} ({flops})"


def detail(record: RecordFields) -> str:
    parts = [_cause(record), *_corrections(record)]
    if record.machine is not None and record.machine.note:
        parts.append(record.machine.note)
    parts += record.faults
    if record.error:
        parts.append(f"the call raised {record.error}")
    sentence = "; ".join(printable(" ".join(part.split())).rstrip(".") for part in parts)
    return f"{sentence[0].upper()}{sentence[1:]}."


def headline(record: RecordFields) -> str:
    operands = " ".join(part for part in (record.op, shapes(record.shape), _type(record)) if part)
    return f"{operands} -> {record.route} ({record.reason}){', simulated' if record.simulated else ''}"


def describe(record: RecordFields) -> str:
    facts = [
        ("thresholds", f"{name} = auto" if limit == "auto" else _comparison(record, name, limit))
        for name, limit in record.thresholds.items()
    ]
    if record.predicted:
        facts.append(("predicted", _predictions(record) + (f" (profile {record.profile})" if record.profile else "")))
    if record.devices:
        facts.append(("devices", f"{', '.join(map(str, record.devices))}; {counted(record.stripes, 'stripe')}"))
    if record.bytes_in or record.bytes_out:
        facts.append(("transfers", f"{size(record.bytes_in)} up, {size(record.bytes_out)} down"))
    if record.kernel:
        facts.append(("kernel", record.kernel))
    if record.elapsed:
        facts.append(("elapsed", duration(record.elapsed)))
    lines = [headline(record), f"  {detail(record)}"]
    for index, (label, text) in enumerate(facts):
        lines.append(f"  {'' if index and label == facts[index - 1][0] else label:<12}{text}")
    return "\n".join(map(printable, lines))
