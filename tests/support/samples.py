"""Seeded operands, and one small call of each form that the operations take."""

from typing import NamedTuple

import numpy as np
import pytest

import gpu_linalg as gl


def normal(*shape, seed=0):
    """Operands of different shapes get unrelated values; `seed` tells apart those of one shape."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def dominant(*shape, seed=0):
    """Square matrices whose triangles are both well conditioned, with their own diagonal or a unit one."""
    n = shape[-1]
    a = normal(*shape, seed=seed)
    diagonal = a[..., range(n), range(n)]
    a /= 2 * max(n, 1)
    a[..., range(n), range(n)] = diagonal + np.copysign(1.5, diagonal)
    return a


def definite(*shape, hermitian=False):
    """Positive definite matrices that are well conditioned."""
    n = shape[-1]
    noise = normal(*shape) + 1j * normal(*shape, seed=1) if hermitian else normal(*shape)
    return (noise + noise.conj().mT) / (4 * np.sqrt(n)) + 4 * np.eye(n)


def cho_solve(c, b, lower=False, **options):
    """With its operands side by side, as the other functions have them."""
    return gl.cho_solve((c, lower), b, **options)


def as_type(array, dtype):
    """Values that fill out `dtype` without overflow. None is zero unless boolean, and no diagonal entry ever is."""
    kind = np.dtype(dtype).kind
    if kind == "c":
        return (array + 1j * np.flip(array)).astype(dtype)
    if kind == "f":
        return array.astype(dtype)
    if kind == "b":
        return np.abs(array) > 0.5
    whole = np.rint(3 * array)
    return (np.abs(whole) if kind == "u" else whole).astype(dtype)


class Form(NamedTuple):
    name: str
    function_name: str
    shapes: tuple[tuple[int, ...], ...]

    @property
    def function(self):
        return cho_solve if self.function_name == "cho_solve" else getattr(gl, self.function_name)

    def operands(self):
        first = {"solve_triangular": dominant, "cho_solve": dominant, "cholesky": definite}.get(
            self.function_name, normal
        )
        return [normal(*shape, seed=seed) if seed else first(*shape) for seed, shape in enumerate(self.shapes)]


FORMS = (
    Form("matrix@matrix", "matmul", ((23, 13), (13, 9))),
    Form("matrix@vector", "matmul", ((43, 13), (13,))),
    Form("vector@matrix", "matmul", ((43,), (43, 13))),
    Form("vector@vector", "matmul", ((301,), (301,))),
    Form("stack@stack", "matmul", ((7, 6, 5), (7, 5, 4))),
    Form("matrix@stack", "matmul", ((6, 5), (7, 5, 4))),
    Form("stack@vector", "matmul", ((7, 6, 5), (5,))),
    Form("gram", "gram", ((83, 7),)),
    Form("gram-weighted", "gram", ((83, 7), (83,))),
    Form("crossprod", "crossprod", ((53, 7), (53, 4))),
    Form("crossprod-weighted", "crossprod", ((53, 7), (53, 4), (53,))),
    Form("crossprod-vector", "crossprod", ((53, 7), (53,), (53,))),
    Form("quadratic_diag", "quadratic_diag", ((61, 7), (7, 7))),
    Form("solve-matrix", "solve_triangular", ((11, 11), (11, 29))),
    Form("solve-vector", "solve_triangular", ((11, 11), (11,))),
    Form("solve-stack", "solve_triangular", ((5, 6, 6), (5, 6, 3))),
)
FACTOR_FORMS = (
    Form("cholesky", "cholesky", ((11, 11),)),
    Form("cholesky-stack", "cholesky", ((5, 6, 6),)),
    Form("cho_solve-matrix", "cho_solve", ((11, 11), (11, 29))),
    Form("cho_solve-vector", "cho_solve", ((11, 11), (11,))),
    Form("cho_solve-stack", "cho_solve", ((5, 6, 6), (5, 6, 3))),
)


def over_forms(keep=lambda form: True, forms=FORMS):
    """Parametrises a test's `form` over the forms that `keep` accepts."""
    return pytest.mark.parametrize("form", [form for form in forms if keep(form)], ids=lambda form: form.name)


over_forms_and_factors = over_forms(forms=FORMS + FACTOR_FORMS)


def is_product(form):
    return form.function_name != "solve_triangular"


def each_replaced(operands, change):
    """Yields the operands with `change` applied to the first only, then to the second only, and so on."""
    for position, operand in enumerate(operands):
        yield [*operands[:position], change(operand), *operands[position + 1 :]]
