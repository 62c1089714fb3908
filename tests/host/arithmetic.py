"""The host kernels, called directly but in the context that the host route gives them."""

from gpu_linalg._ops.cross import host as cross_host
from gpu_linalg._ops.matmul import host as matmul_host
from gpu_linalg._ops.solve_triangular import host as solve_host
from gpu_linalg._ops.systems import as_columns
from gpu_linalg._run.host_route import QUIET


def _quietly(kernel):
    return lambda *args, **kwargs: QUIET.copy().run(kernel, *args, **kwargs)


cross, gram, product = map(_quietly, (cross_host.cross, cross_host.gram, matmul_host.product))


@_quietly
def solve(a, b, out, *, lower, transpose, unit_diagonal):
    solve_host.solve(
        a.mT if transpose else a, *as_columns(b, out), lower=lower != transpose, unit_diagonal=unit_diagonal
    )
