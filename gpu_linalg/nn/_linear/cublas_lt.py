"""Products with a bias and ReLU inside cuBLASLt's gemm."""

import ctypes
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from nvmath.bindings import cublas, cublasLt

from gpu_linalg._backends.cuda.driver import checked, cu, library_fault
from gpu_linalg._backends.cuda.routines import DATA_TYPES, CublasRoutines
from gpu_linalg._backends.device.array import FLOAT64, DeviceArray
from gpu_linalg._backends.device.blas import as_matrix
from gpu_linalg._backends.device.protocol import Matrix, Routines
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg.nn._ending import FINISH, Ending
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._space import Space

_ALIGNMENT = 256
_LARGEST_SIDE = 2**31 - 1
_MOST_PLANS = 256
_ALGORITHM_BYTES = 64

_Attribute, _Preference = cublasLt.MatmulDescAttribute, cublasLt.MatmulPreferenceAttribute
# By whether there is a bias, and whether there is a ReLU.
_EPILOGUES = {
    (False, False): cublasLt.Epilogue.DEFAULT,
    (False, True): cublasLt.Epilogue.RELU,
    (True, False): cublasLt.Epilogue.BIAS,
    (True, True): cublasLt.Epilogue.RELU_BIAS,
}


class _Problem(NamedTuple):
    """Column-major: C = activation(scale · AB + bias), with an entry of `bias` for each row."""

    m: int
    n: int
    k: int
    matrices: tuple[Matrix, Matrix, Matrix]
    scale: float
    bias: int  # its address, or 0
    relu: bool


class _Plan:
    """Descriptors and an algorithm for one problem at its addresses. It keeps no device memory."""

    def __init__(self, handle: int, problem: _Problem, space: Space) -> None:
        a, b, c = problem.matrices
        product = cublasLt.matmul_desc_create(cublas.ComputeType.COMPUTE_32F, DATA_TYPES["f"])
        self._own(product, cublasLt.matmul_desc_destroy)
        describe = functools.partial(_set, cublasLt.matmul_desc_set_attribute, product)
        describe(_Attribute.TRANSA, ctypes.c_int32(a.transposed))
        describe(_Attribute.TRANSB, ctypes.c_int32(b.transposed))
        describe(_Attribute.EPILOGUE, ctypes.c_uint32(_EPILOGUES[bool(problem.bias), problem.relu]))
        describe(_Attribute.BIAS_POINTER, ctypes.c_void_p(problem.bias))
        m, n, k = problem[:3]
        layouts = [self._layout(*each) for each in ((a, m, k), (b, k, n), (c, m, n))]
        workspace = -(-space.address // _ALIGNMENT) * _ALIGNMENT
        workspace_bytes = max(space.end - workspace, 0)
        self._choice, found = cublasLt.MatmulHeuristicResult(), ctypes.c_int(0)
        preference = self._preference(problem, workspace_bytes)
        cublasLt.matmul_algo_get_heuristic(
            handle, product, *layouts, layouts[2], preference, 1, self._choice.ptr, ctypes.addressof(found)
        )
        self.usable, self.relu = found.value > 0, problem.relu
        # All that could decide which code runs.
        forms = [each._replace(address=each.address % _ALIGNMENT) for each in problem.matrices]
        bias = problem.bias and 1 + problem.bias % _ALIGNMENT
        self.kernel = (ctypes.string_at(self._choice.ptr, _ALGORITHM_BYTES), m, n, k, *forms, bias)
        self._factors = np.array([problem.scale, 0], np.float32)
        alpha, beta = self._factors.ctypes.data, self._factors[1:].ctypes.data
        left, right, result = zip((a.address, b.address, c.address), layouts, strict=True)
        # The algorithm is the first member of the heuristic's result.
        method = self._choice.ptr, workspace if workspace_bytes else 0, workspace_bytes
        self._arguments = (handle, product, alpha, *left, *right, beta, *result, *result, *method)

    def queue(self, stream: int) -> None:
        try:
            cublasLt.matmul(*self._arguments, stream)
        except cublasLt.cuBLASLtError as error:
            raise _fault(error) from None

    def keeps_nan(self, stream: int, out: DeviceArray) -> bool:
        """The ReLU of some kernels makes zero of NaN. Only a trial tells which, here with NaN as the scale."""
        scale, self._factors[0] = self._factors[0], np.nan
        self.queue(stream)
        self._factors[0] = scale
        entry = np.zeros(1, out.dtype)
        checked(cu.cuMemcpyDtoHAsync(entry.ctypes.data, out.address, entry.nbytes, stream))
        checked(cu.cuStreamSynchronize(stream))
        return bool(np.isnan(entry[0]))

    def _layout(self, matrix: Matrix, rows: int, columns: int) -> int:
        stored = (columns, rows) if matrix.transposed else (rows, columns)
        layout = cublasLt.matrix_layout_create(DATA_TYPES[matrix.dtype.char], *stored, matrix.leading)
        return self._own(layout, cublasLt.matrix_layout_destroy)

    def _preference(self, problem: _Problem, workspace_bytes: int) -> int:
        preference = self._own(cublasLt.matmul_preference_create(), cublasLt.matmul_preference_destroy)
        prefer = functools.partial(_set, cublasLt.matmul_preference_set_attribute, preference)
        prefer(_Preference.MAX_WORKSPACE_BYTES, ctypes.c_uint64(workspace_bytes))
        # The other schemes add the parts of a long sum in the result's own type.
        prefer(_Preference.REDUCTION_SCHEME_MASK, ctypes.c_uint32(cublasLt.ReductionScheme.COMPUTE_TYPE))
        a, b, c = (math.gcd(each.address, each.leading * each.dtype.itemsize, _ALIGNMENT) for each in problem.matrices)
        c = math.gcd(c, problem.bias)
        for name, alignment in zip("ABCD", (a, b, c, c), strict=True):
            prefer(_Preference[f"MIN_ALIGNMENT_{name}_BYTES"], ctypes.c_uint32(alignment))
        return preference

    def _own(self, descriptor: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, descriptor).atexit = False
        return descriptor


class FusedProducts:
    """One worker's."""

    def __init__(self, routines: CublasRoutines) -> None:
        self._stream, self._routines, self._handle = int(routines.stream), routines, 0
        self._plan = functools.lru_cache(_MOST_PLANS)(self._new_plan)
        self._keeps_nan: dict[tuple[object, ...], bool] = {}

    def multiply(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space) -> str:
        try:
            plan = self._plan(a, b, out, ending, space)
        except cublasLt.cuBLASLtError as error:
            raise _fault(error) from None
        if plan is None:
            return ""
        self._routines.recorder.run(plan.queue, self._stream)
        if ending.epilogue.activation and not plan.relu:  # rounding first does not change a ReLU
            self._routines.launch(FINISH, out, out, Ending(Epilogue(activation="relu")))
            return "cuBLASLt gemm, then the epilogue kernel"
        return "cuBLASLt gemm with its epilogue"

    def _new_plan(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space) -> _Plan | None:
        if (problem := _problem_of(a, b, out, ending)) is None:
            return None
        plan = self._usable_plan(problem, space)
        if plan and problem.relu:
            if plan.kernel not in self._keeps_nan:
                if len(self._keeps_nan) >= _MOST_PLANS:
                    self._keeps_nan.clear()
                self._keeps_nan[plan.kernel] = plan.keeps_nan(self._stream, out)
            if not self._keeps_nan[plan.kernel]:
                return self._usable_plan(problem._replace(relu=False), space)
        return plan

    def _usable_plan(self, problem: _Problem, space: Space) -> _Plan | None:
        self._handle = self._handle or cublasLt.create()
        try:
            plan = _Plan(self._handle, problem, space)
        except cublasLt.cuBLASLtError as error:
            if error.status == cublas.Status.NOT_SUPPORTED:
                return None
            raise
        return plan if plan.usable else None


@functools.cache
def fused_products(routines: Routines) -> FusedProducts:
    return FusedProducts(cast(CublasRoutines, routines))


def _problem_of(a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending) -> _Problem | None:
    """None for an epilogue that cuBLASLt lacks, or would compute differently."""
    epilogue, constants = ending.epilogue, dict(ending.epilogue.constants)
    scale, bias = constants.pop("scale", 1).real, ending.named.get("bias")
    if constants or epilogue.clip or epilogue.activation not in (None, "relu") or set(epilogue.terms) - {"bias"}:
        return None
    if out.dtype == FLOAT64:  # on an H200 it then takes twice as long as gemm and the epilogue kernel
        return None
    # With a scale of zero it would skip the product, and its NaNs. A vector is quicker in gemv.
    if not 1e-30 < abs(scale) < 1e30 or min(out.shape) == 1 or max(*out.shape, a.shape[1]) > _LARGEST_SIDE:
        return None
    if out.as_column_major()[0]:
        a, b, out, bias = b.T, a.T, out.T, bias and bias.T
    if bias and bias.strides != (1, 0):
        return None
    matrices = as_matrix(a), as_matrix(b), as_matrix(out)
    m, n = out.shape
    return _Problem(m, n, a.shape[1], matrices, scale, bias.address if bias else 0, epilogue.activation == "relu")


def _fault(error: Any) -> DeviceFault:
    return library_fault(
        f"cuBLASLt: {error}", error.status in (cublas.Status.ALLOC_FAILED, cublas.Status.NOT_INITIALIZED)
    )


def _set(setter: Callable[..., None], descriptor: int, attribute: int, value: Any) -> None:
    setter(descriptor, attribute, ctypes.addressof(value), ctypes.sizeof(value))
