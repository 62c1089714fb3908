"""XᵀWX for each group of rows. The public function is in `_arrays/design/`, which can read any column as a factor."""

from gpu_linalg._ops.grouped_gram.binding import Groups, bind_grouped

__all__ = ["Groups", "bind_grouped"]
