"""The operations that the policy routes. A new one takes a row here and an `<op>_min_flops` field in `Policy`."""

from typing import NamedTuple


class OpSettings(NamedTuple):
    """Which settings apply to an operation, besides its own `<op>_min_flops`."""

    follows: str | None = None  # the field that stands in while its own is "auto"
    min_rows: str | None = None  # a field that its number of rows must also reach
    extends_gemm: bool = False  # whether it is a product and more, so that a profile's gemm says much of its costs
    symmetric: bool = False  # whether a symmetric matrix lets a kernel skip half of its flops


OPS: dict[str, OpSettings] = {
    "gemm": OpSettings(),
    "gemv": OpSettings(),
    "batched_gemm": OpSettings(follows="gemm_min_flops"),
    "xtwx": OpSettings(follows="gemm_min_flops", min_rows="xtwx_min_rows", symmetric=True),
    "xtwy": OpSettings(follows="gemm_min_flops", min_rows="xtwx_min_rows"),
    "trsm": OpSettings(),
    "potrf": OpSettings(),
    "potrs": OpSettings(),
    "quadratic_diag": OpSettings(follows="gemm_min_flops", symmetric=True),
    "linear": OpSettings(follows="gemm_min_flops", extends_gemm=True),
    "gather_gemm": OpSettings(follows="gemm_min_flops", extends_gemm=True),
    "conv": OpSettings(follows="gemm_min_flops", extends_gemm=True),
    "conv_backward_data": OpSettings(follows="gemm_min_flops", extends_gemm=True),
    "conv_backward_filter": OpSettings(follows="gemm_min_flops", extends_gemm=True),
}
