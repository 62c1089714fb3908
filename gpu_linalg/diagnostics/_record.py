"""The record that every operation leaves."""

from dataclasses import dataclass

from gpu_linalg.diagnostics import _describe
from gpu_linalg.diagnostics._record_fields import RecordFields
from gpu_linalg.diagnostics._text import printable


@dataclass(frozen=True, kw_only=True)
class Record(RecordFields):
    """What one call was, where it ran and why. It holds no operand's values, and prints as a few lines.

    Records come from `diagnostics.capture`, `diagnostics.recent` and `explain`.

    Attributes
    ----------
    op : str
        The operation, such as "gemm" or "xtwx".
    shape, layouts, resident : tuple
        For each operand: its shape, how it lies in memory, and whether it is a `Resident`.
    dtype : str
        The type of the result.
    route : {"cpu", "gpu", "mixed", "none"}
        Where it ran: "mixed" after a failover, and "none" if nothing ran.
    reason : str
        A stable code for why, such as "below_threshold". `detail` says it as a sentence.
    devices : tuple of int
        One ordinal for each GPU worker that delivered a part.
    stripes : int
        The number of pieces that the call was cut into.
    flops : int
        The call's size, as the thresholds count it.
    bytes_in, bytes_out : int
        What was really moved to devices, and from them.
    elapsed : float
        Seconds until the call returned.
    predicted : dict
        Seconds on the "cpu" and on the "gpu", without the start of CUDA. Empty if only the CPU can do the work.
    simulated : bool
        Whether `testing.simulated_devices` was in force.
    error : str or None
        The exception that the call raised.
    kernel : str
        What did the arithmetic.
    faults : tuple of str
        A sentence for each device fault met on the way.
    mode, deterministic, thresholds
        The settings of the policy that applied.
    cuda_started : bool
        Whether the process had started CUDA, or tried to, before this call.
    profile, startup_seconds
        The name of the rates behind `predicted`, and what they say starting CUDA costs.
    work, machine : named tuple or None
        The call and the state of the devices, as the router saw them. None if the call was not routed.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> record = gl.explain(gl.gram, (10, 2))
    >>> isinstance(record, gl.Record), record.op, record.flops, record.route
    (True, 'xtwx', 80, 'cpu')
    """

    @property
    def detail(self) -> str:
        """The reason as a sentence, with this call's numbers."""
        return _describe.detail(self)

    def __str__(self) -> str:
        return _describe.describe(self)


@dataclass(frozen=True, kw_only=True)
class WorkerRecord(Record):
    """The record of a call that a worker made on this process's behalf."""

    worker: str

    def __str__(self) -> str:
        return f"{super().__str__()}\n  {'worker':<12}{printable(self.worker)}"


def finished(record: Record, elapsed: float) -> Record:
    """A copy with its time filled in, which shares nothing mutable with the original."""
    copy = object.__new__(type(record))
    # Several times quicker than dataclasses.replace, which a capture would pay on every call.
    vars(copy).update(
        vars(record), elapsed=elapsed, predicted=dict(record.predicted), thresholds=dict(record.thresholds)
    )
    return copy
