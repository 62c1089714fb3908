"""Functions of each entry, and picking rows or columns: the op `map` of the log."""

from gpu_linalg._ops.map.functions import Cast, knows
from gpu_linalg._ops.map.op import elementwise
from gpu_linalg._ops.map.take import taken, taken_columns

__all__ = ["Cast", "elementwise", "knows", "taken", "taken_columns"]
