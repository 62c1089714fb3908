"""Records and log lines for tests that need figures of their own choosing."""

import json

from gpu_linalg.diagnostics import Record
from gpu_linalg.diagnostics._log_format import call_line, call_members
from gpu_linalg.policy._facts import Machine, Work

READY = Machine("ready", cards=1, room=64 * 10**9, cpu_threads=16, forgone=0.0)
NOT_STARTED = Machine("not_started", cards=0, room=0, cpu_threads=16, forgone=0.0)


def gram_work(rows, columns, resident=False, dtype="float64"):
    item = int(dtype.removeprefix("float")) // 8
    matrix, weights, result = item * rows * columns, item * rows, item * columns**2
    return Work(
        op="xtwx",
        flops=2 * rows * columns**2,
        rows=rows,
        batch=1,
        narrowest=columns,
        operand_bytes=matrix + weights,
        result_bytes=result,
        upload_bytes=weights if resident else matrix + weights,
        shared_bytes=0,
        download_bytes=result,
        fetch_bytes=0,
        least_bytes=2 * result,
        supported=True,
        empty=False,
        dtype=dtype,
    )


def record(rows=1000, columns=20, *, is_resident=False, precision="float64", **fields):
    """The record of a weighted Gram matrix."""
    work = gram_work(rows, columns, is_resident, precision)
    on_gpu = fields.get("route") in ("gpu", "mixed")
    defaults = {
        "op": "xtwx",
        "shape": ((rows, columns), (rows,)),
        "dtype": precision,
        "route": "cpu",
        "reason": "predicted_faster" if on_gpu else "below_threshold",
        "flops": work.flops,
        "bytes_in": work.upload_bytes if on_gpu else 0,
        "bytes_out": work.download_bytes if on_gpu else 0,
        "predicted": {"cpu": 0.002, "gpu": 0.003},
        "resident": (is_resident, False),
        "thresholds": {"xtwx_min_flops": "auto", "xtwx_min_rows": "auto"},
        "cuda_started": fields.get("machine", READY).state == "ready",
        "work": work,
        "machine": READY,
    }
    return Record(**defaults | fields)


def line(logged=None, elapsed=0.25, at=("fit.py", 41), **changes):
    """A call's line as the library writes it, with any fields changed."""
    text = call_line(call_members(logged or record()), elapsed, *at)
    return json.dumps(json.loads(text) | changes).encode() + b"\n" if changes else text


def strict_lines(path):
    """Every line of a log, refusing what is not strictly JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(text, parse_constant=refuse) for text in path.read_bytes().splitlines()]
