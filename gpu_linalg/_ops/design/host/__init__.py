"""A design's products on the host.

Blocks are grouped into *panels*, in which a row has one key and some values. XᵀWY sums a table for each pair of panels,
and collapses it to the design's columns. XB and the diagonal of XAXᵀ spread B or A over such tables, and look rows up.
"""

from gpu_linalg._ops.design.host.lookups import product, row_forms
from gpu_linalg._ops.design.host.sums import cross, gram

__all__ = ["cross", "gram", "product", "row_forms"]
