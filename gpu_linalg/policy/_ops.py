"""The operations that the policy routes. A new one takes a row here and an `<op>_min_flops` field in `Policy`."""

from typing import NamedTuple


class Routing(NamedTuple):
    """Which settings apply to an operation, besides its own `<op>_min_flops`."""

    follows: str | None = None  # the field that stands in while its own is "auto"
    min_rows: str | None = None  # a field that its number of rows must also reach
    extends_gemm: bool = False  # whether it is a product and more, so that a profile's gemm says much of its costs


OPS: dict[str, Routing] = {
    "gemm": Routing(),
    "gemv": Routing(),
    "batched_gemm": Routing(follows="gemm_min_flops"),
    "xtwx": Routing(follows="gemm_min_flops", min_rows="xtwx_min_rows"),
    "xtwy": Routing(follows="gemm_min_flops", min_rows="xtwx_min_rows"),
    "trsm": Routing(),
    "potrf": Routing(),
    "potrs": Routing(),
    "quadratic_diag": Routing(follows="gemm_min_flops"),
    "linear": Routing(follows="gemm_min_flops", extends_gemm=True),
    "gather_gemm": Routing(follows="gemm_min_flops", extends_gemm=True),
    "conv": Routing(follows="gemm_min_flops", extends_gemm=True),
    "conv_backward_data": Routing(follows="gemm_min_flops", extends_gemm=True),
    "conv_backward_filter": Routing(follows="gemm_min_flops", extends_gemm=True),
}
