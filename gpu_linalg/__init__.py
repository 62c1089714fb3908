"""Linear algebra for model fitting: NumPy arrays in, the faster of the GPU and the CPU, every decision logged."""

from gpu_linalg import diagnostics, testing
from gpu_linalg._arrays.array import Array, asarray
from gpu_linalg._arrays.declaring import resident
from gpu_linalg._arrays.design.building import design, factor, hstack, indexed, tensor
from gpu_linalg._arrays.design.grouping import grouped_gram
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.residency import empty, synchronize, zeros
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._backends.errors import DeviceError
from gpu_linalg._fit.glm import glm
from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg._fit.wls import wls
from gpu_linalg._fit.wls.result import WlsFit
from gpu_linalg._install import install
from gpu_linalg._ops.batched_gram import batched_gram
from gpu_linalg._ops.cho_inverse import cho_inverse
from gpu_linalg._ops.cho_logdet import cho_logdet
from gpu_linalg._ops.cho_solve import cho_solve
from gpu_linalg._ops.cholesky import cho_factor, cholesky
from gpu_linalg._ops.cross import crossprod, gram
from gpu_linalg._ops.eigh import eigh
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._ops.pivoted_cholesky import pivoted_cholesky
from gpu_linalg._ops.qr import qr
from gpu_linalg._ops.quadratic_diag import quadratic_diag
from gpu_linalg._ops.solve import solve
from gpu_linalg._ops.solve_triangular import solve_triangular
from gpu_linalg._pickling import pickle_as_public
from gpu_linalg._run.explain import explain, try_gpu
from gpu_linalg.diagnostics import Record
from gpu_linalg.policy import Policy, PolicyError, get_policy, policy_context, set_policy

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Design",
    "DeviceError",
    "GlmFit",
    "Policy",
    "PolicyError",
    "Record",
    "Resident",
    "WlsFit",
    "asarray",
    "batched_gram",
    "cho_factor",
    "cho_inverse",
    "cho_logdet",
    "cho_solve",
    "cholesky",
    "crossprod",
    "design",
    "diagnostics",
    "eigh",
    "empty",
    "explain",
    "factor",
    "get_policy",
    "glm",
    "gram",
    "grouped_gram",
    "hstack",
    "indexed",
    "install",
    "matmul",
    "pivoted_cholesky",
    "policy_context",
    "qr",
    "quadratic_diag",
    "resident",
    "set_policy",
    "solve",
    "solve_triangular",
    "synchronize",
    "tensor",
    "testing",
    "try_gpu",
    "wls",
    "zeros",
]

pickle_as_public(__name__)
