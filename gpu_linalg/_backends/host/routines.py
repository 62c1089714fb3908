"""BLAS and LAPACK through their C function pointers, which release the GIL and take leading dimensions.

A `bind_*` function fixes everything but the addresses, so that a stack pays for the set-up once. It returns None
when BLAS cannot read the operands.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.host import libraries
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, DType, address, describe

Routine = Callable[..., None]
Source = Callable[[str], Routine]

_FLAGS = (b"N", b"T")
_pointer = ctypes.c_void_p
# On a little-endian machine a 64-bit integer also reads right as a 32-bit one, so either build of BLAS works.
Integer = ctypes.c_int64 if sys.byteorder == "little" else ctypes.c_int


@functools.lru_cache(maxsize=512)
def _bind(
    dtype: DType, name: str, *arguments: bytes | int | float | None, source: Source = libraries.team_function
) -> Routine:
    """The routine with its flags and sizes filled in. Each None is left open, for an address.

    By default it is meant for one thread of the team. Those of the other sources share their work out themselves.
    """
    function = source(BLAS_PREFIXES[dtype] + name)
    template = [_by_reference(argument, dtype) for argument in arguments]
    slots = [position for position, argument in enumerate(arguments) if argument is None]

    def call(*addresses: int) -> None:
        filled = template.copy()
        for slot, start in zip(slots, addresses, strict=True):
            filled[slot] = _pointer(start)
        function(*filled)

    return call


def _by_reference(argument: bytes | int | float | None, dtype: DType) -> object:
    if isinstance(argument, int):
        return ctypes.byref(Integer(argument))
    if isinstance(argument, float):
        return ctypes.byref((ctypes.c_double * 2).from_buffer_copy(np.array(argument, dtype).tobytes().ljust(16)))
    return argument


def bind_gemm(a: Array, b: Array, c: Array, alpha: float, beta: float) -> Routine | None:
    """C = alpha·AB + beta·C, as a function of the addresses of A, B and C."""
    dtype = c.dtype
    left, right, result = describe(a, dtype), describe(b, dtype), describe(c, dtype)
    if not (left and right and result):
        return None
    (m, k), n = a.shape, b.shape[1]
    if n == 1:
        if m == 1 and a.strides[1] == dtype.itemsize:
            left = True, k  # as one column; as k columns of one entry, a dot product is several times slower
        rows, columns = (k, m) if left[0] else (m, k)
        b_step, c_step = right[1] if right[0] else 1, result[1] if result[0] else 1
        return _bind(
            dtype, "gemv", _FLAGS[left[0]], rows, columns, alpha, None, left[1], None, b_step, beta, None, c_step
        )
    if result[0] or m == 1:
        # BLAS has no flag for C, so compute Cᵀ = BᵀAᵀ.
        swapped = bind_gemm(b.T, a.T, c.T, alpha, beta)
        return swapped and (lambda at_a, at_b, at_c: swapped(at_b, at_a, at_c))
    flags = _FLAGS[left[0]], _FLAGS[right[0]]
    return _bind(dtype, "gemm", *flags, m, n, k, alpha, None, left[1], None, right[1], beta, None, result[1])


def bind_trsm(
    a: Array, b: Array, lower: bool, unit_diagonal: bool, source: Source = libraries.team_function
) -> Routine | None:
    """B = A⁻¹B, as a function of the addresses of A and B."""
    dtype = b.dtype
    left, right = describe(a, dtype), describe(b, dtype)
    if not (left and right):
        return None
    n, m = b.shape
    triangle, diagonal = b"L" if lower != left[0] else b"U", b"U" if unit_diagonal else b"N"
    if m == 1:
        step = right[1] if right[0] else 1
        return _bind(dtype, "trsv", triangle, _FLAGS[left[0]], diagonal, n, None, left[1], None, step)
    # A row-major B is solved from the other side: Xᵀ = BᵀA⁻ᵀ.
    side, rows, columns = (b"R", m, n) if right[0] else (b"L", n, m)
    flag = _FLAGS[left[0] != right[0]]
    matrices = None, left[1], None, right[1]
    return _bind(dtype, "trsm", side, triangle, flag, diagonal, rows, columns, 1.0, *matrices, source=source)


def numpy_product(a: Array, b: Array, out: Array, dtype: DType | None = None) -> None:
    """out = AB by `numpy.matmul`, summed in `dtype`. On MKL, NumPy writes outside an `out` that runs backwards."""
    if min(out.strides, default=0) < 0:
        np.copyto(out, np.matmul(a, b, dtype=dtype, casting="unsafe"), casting="unsafe")
    else:
        np.matmul(a, b, out=out, dtype=dtype, casting="unsafe")


def multiply(a: Array, b: Array, out: Array) -> None:
    """out = AB, by NumPy where BLAS cannot."""
    if gemm := bind_gemm(a, b, out, 1.0, 0.0):
        if 1 in out.shape:
            out.fill(0)  # some builds of gemv multiply the old contents by a zero beta, which keeps NaN
        gemm(address(a), address(b), address(out))
    else:
        numpy_product(a, b, out)


def add_product(a: Array, b: Array, total: Array, sign: float = 1.0) -> None:
    """total += sign·AB, by NumPy where BLAS cannot."""
    if routine := bind_gemm(a, b, total, sign, 1.0):
        routine(address(a), address(b), address(total))
    elif sign > 0:
        total += a @ b
    else:
        total -= a @ b


def add_square(x: Array, total: Array, sign: float = 1.0) -> None:
    """total += sign·XᵀX, in the lower triangle at least."""
    dtype = total.dtype
    source, result = describe(x, dtype), describe(total, dtype)
    if not (source and result):
        add_product(x.T, x, total, sign)
        return
    triangle, flag, (rows, columns) = b"U" if result[0] else b"L", _FLAGS[not source[0]], x.shape
    routine = _bind(dtype, "syrk", triangle, flag, columns, rows, sign, None, source[1], 1.0, None, result[1])
    routine(address(x), address(total))


def _leading(matrix: Array) -> int:
    """The steps of a Cholesky factorisation below take blocks of one column-major matrix."""
    layout = describe(matrix, matrix.dtype)
    if layout is None or layout[0]:
        raise RuntimeError(f"LAPACK cannot work in place on strides {matrix.strides}")
    return layout[1]


def _source(threaded: bool) -> Source:
    return libraries.numpy_function if threaded else libraries.team_function


def potrf(a: Array, threaded: bool) -> int:
    """Factorise the lower triangle in place. Returns LAPACK's `info`."""
    info = Integer(0)
    routine = _bind(a.dtype, "potrf", b"L", len(a), None, _leading(a), None, source=_source(threaded))
    routine(address(a), ctypes.addressof(info))
    return info.value


def clear_upper(a: Array) -> None:
    """Zero what lies above the diagonal."""
    if order := len(a) - 1:
        _bind(a.dtype, "laset", b"U", order, order, 0.0, 0.0, None, _leading(a))(address(a) + a.strides[1])


def clear_lower(a: Array) -> None:
    """Zero what lies below the diagonal of a matrix that is square or wide."""
    if order := len(a) - 1:
        _bind(a.dtype, "laset", b"L", order, order, 0.0, 0.0, None, _leading(a))(address(a) + a.strides[0])


def solve_against_factor(factor: Array, b: Array, threaded: bool) -> None:
    """B = BL⁻ᴴ."""
    matrices = None, _leading(factor), None, _leading(b)
    routine = _bind(b.dtype, "trsm", b"R", b"L", b"C", b"N", *b.shape, 1.0, *matrices, source=_source(threaded))
    routine(address(factor), address(b))


def subtract_outer(a: Array, b: Array | None, total: Array, threaded: bool) -> None:
    """total -= ABᴴ or, without B, the lower triangle of AAᴴ."""
    dtype, inner, source = total.dtype, a.shape[1], _source(threaded)
    left, result = (-1.0, None, _leading(a)), (1.0, None, _leading(total))
    if b is None:
        name = "herk" if dtype.kind == "c" else "syrk"
        routine = _bind(dtype, name, b"L", b"N", len(total), inner, *left, *result, source=source)
        routine(address(a), address(total))
    else:
        right = None, _leading(b)
        routine = _bind(dtype, "gemm", b"N", b"C", *total.shape, inner, *left, *right, *result, source=source)
        routine(address(a), address(b), address(total))


def _with_workspace(name: str, settings: tuple[bytes | int, ...], matrices: tuple[Array, ...], entries: int) -> None:
    """A routine that takes each column-major matrix with its leading dimension, then a workspace and `info`."""
    dtype, info = matrices[0].dtype, Integer(0)
    work = np.empty(entries, dtype)
    pairs = [argument for matrix in matrices for argument in (None, _leading(matrix))]
    _bind(dtype, name, *settings, *pairs, None, None)(*map(address, matrices), address(work), ctypes.addressof(info))
    if info.value:
        raise RuntimeError(f"LAPACK's {name} refused its argument {-info.value}")


def _q_flag(dtype: DType, adjoint: bool) -> bytes:
    return b"N" if not adjoint else b"C" if dtype.kind == "c" else b"T"


def geqrt(a: Array, t: Array) -> None:
    """A = QR in place. Q is left as reflectors below the diagonal, and T joins them in groups of `len(t)`."""
    _with_workspace("geqrt", (*a.shape, len(t)), (a, t), len(t) * a.shape[1])


def gemqrt(v: Array, t: Array, c: Array, adjoint: bool) -> None:
    """C = QC or QᴴC, for the Q that `geqrt` left in V and T."""
    settings = b"L", _q_flag(c.dtype, adjoint), *c.shape, v.shape[1], len(t)
    _with_workspace("gemqrt", settings, (v, t, c), len(t) * c.shape[1])


def tpqrt(r: Array, b: Array, t: Array, triangular_rows: int) -> None:
    """[R; B] = Q[R'; 0] in place, for an upper triangle R. B, whose last rows may be a triangle too, is left with Q."""
    _with_workspace("tpqrt", (*b.shape, triangular_rows, len(t)), (r, b, t), len(t) * b.shape[1])


def tpmqrt(v: Array, t: Array, top: Array, bottom: Array, triangular_rows: int, adjoint: bool) -> None:
    """Multiply [top; bottom] by Q or Qᴴ, for the Q that `tpqrt` left in V and T."""
    settings = b"L", _q_flag(v.dtype, adjoint), *bottom.shape, v.shape[1], triangular_rows, len(t)
    _with_workspace("tpmqrt", settings, (v, t, top, bottom), len(t) * bottom.shape[1])
