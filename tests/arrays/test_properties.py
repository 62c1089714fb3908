"""Random programs beside NumPy and SciPy. Each step starts from the same values, so that errors do not compound."""

import math
import operator
import random
from itertools import zip_longest

import numpy as np
import pytest
from scipy import special

import gpu_linalg as gl
from tests.arrays.twins import assert_same, held
from tests.support.entrywise import every_route

SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e30, 1e-30]
TYPES = ["float64"] * 4 + ["float32"] * 2 + ["bool", "int64", "int32", "uint8", "float16", "complex128"]
UNARY = [
    *(np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.square, np.abs, np.sign, np.tanh, np.isfinite, np.isnan),
    *(special.expit, special.logit, special.log_expit, special.gammaln, special.digamma, special.erf),
    *(special.ndtr, special.log_ndtr, special.ndtri, np.floor),
    *(operator.neg, operator.invert, np.logical_not, np.copy, np.ones_like),
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow),
    *(operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.and_, operator.or_, operator.xor),
    *(np.maximum, np.minimum, np.logaddexp, np.logical_and, special.xlogy, special.xlog1py),
]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ior]
REDUCTIONS = [np.sum, np.mean, np.min, np.max, np.any, np.all]


def broadcasts(a, b):
    """To no more entries than the larger has, so that arrays do not grow from step to step."""
    sizes = list(zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))
    return all(i == j or 1 in (i, j) for i, j in sizes) and math.prod(map(max, sizes)) <= max(a.size, b.size, 1000)


class Program:
    """Pairs of an Array and its twin. A view of one is paired with that view of the other."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.rows = self.random.choice([1, 3, 50, 203])

    def values(self, *shape):
        dtype = np.dtype(self.random.choice(TYPES))
        values = self.numbers.normal(size=shape) * 3
        if dtype.kind == "f":
            odd = self.numbers.random(shape) < self.random.choice([0, 0.2])
            values[odd] = self.numbers.choice(SPECIAL_VALUES, odd.sum())
        values = values > 0 if dtype.kind == "b" else abs(values) if dtype.kind == "u" else values
        return values.astype(dtype, order=self.random.choice("CF"))

    def operand_for(self, twin, pairs):
        match self.random.randrange(5):
            case 0:
                value = self.random.choice([2, -1, 0, 0.5, True, np.inf, np.float32(1.5), np.float64(3), np.int64(2)])
            case 1:
                value = self.values(
                    *[self.random.choice([size, 1]) for size in twin.shape][-self.random.randint(1, 2) :]
                )
            case _:
                return self.random.choice([pair for pair in pairs if broadcasts(pair[1], twin)])
        return value, value

    def index_for(self, twin):
        rows = self.random.choice([slice(None)] * 4 + [slice(1, None), slice(None, -1), slice(None, None, -2)])
        if twin.ndim == 1:
            return self.random.choice([rows, (rows, None)])
        return rows, self.random.choice([0, -1, slice(1), slice(None, None, -1), slice(None)])

    def step(self, pairs):
        """A function, and the pairs of its arguments."""
        first = self.random.choice(pairs)
        twin = first[1]
        other, third = self.operand_for(twin, pairs), self.operand_for(twin, pairs)
        index, axis = self.index_for(twin), self.random.choice([None, 0, -1])
        reduce, keepdims, dtype = (
            self.random.choice(REDUCTIONS),
            self.random.random() < 0.5,
            self.random.choice(TYPES[:7]),
        )
        return self.random.choice(
            [
                (self.random.choice(UNARY), [first]),
                (self.random.choice(UNARY), [first]),
                (self.random.choice(BINARY), [first, other]),
                (self.random.choice(BINARY), [other, first]),
                (self.random.choice(IN_PLACE), [first, other]),
                (lambda a, b: np.multiply(a, b, out=a), [first, other]),
                (lambda a, b, c: np.where(a > 0, b, c), [first, other, third]),
                (np.clip, [first, other, third]),
                (lambda a: a.real.astype(dtype), [first]),
                (lambda a: a[index], [first]),
                (lambda a: operator.setitem(a, index, 1), [first]),
                (lambda a: operator.setitem(a, a > 1, 0), [first]),
                (lambda a: reduce(a.real.clip(-8, 8), axis=axis, keepdims=keepdims), [first]),
            ]
        )


@every_route
@pytest.mark.usefixtures("emulation")
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(route, seed):
    program = Program(seed)
    twins = dict(enumerate(program.values(program.rows, *shape) for shape in [(), (), (), (1,), (4,), (4,)]))
    with held(twins) as arrays:
        pairs = [(arrays[key], twins[key]) for key in twins]
        for number in range(60):
            function, arguments = program.step(pairs)
            ours, theirs = zip(*arguments, strict=True)
            note = f"step {number}: {function} of {[(np.shape(x), np.result_type(x)) for x in theirs]}"
            try:
                expected = function(*theirs)
            except (TypeError, ValueError, OverflowError) as error:
                with pytest.raises(type(error)):
                    function(*ours)
                continue
            result = function(*ours)
            is_sum = "reduce" in getattr(getattr(function, "__code__", None), "co_freevars", ())
            assert_same(result, expected, ulps=16, note=note, scale=8 * program.rows if is_sum else 1)
            if isinstance(result, gl.Array) and expected.ndim and expected.size:
                pairs.append((result, expected))
            for array, twin in pairs if result is None or result is ours[0] else pairs[-1:]:
                assert_same(array, twin, ulps=16, note=note, scale=8 * program.rows if is_sum else 1)
                twin[...] = array.numpy()
        pairs.clear()
