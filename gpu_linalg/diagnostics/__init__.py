"""What ran where, and why."""

from gpu_linalg._pickling import pickle_as_public
from gpu_linalg.diagnostics._history import capture, recent, summary
from gpu_linalg.diagnostics._record import Record, WorkerRecord
from gpu_linalg.diagnostics._summary import Row, Summary

__all__ = ["Record", "Summary", "capture", "recent", "summary"]

pickle_as_public(__name__, Row, WorkerRecord)
