"""Random programs over resident arrays on small unequal cards, beside the same programs in NumPy.

Calls repeat, so that plans are replayed across whatever the steps between have moved, evicted or closed.
"""

import random

import numpy as np
import pytest

import gpu_linalg as gl
from tests.robustness.helpers import gpu_if_possible, values_of, whole

ROWS = 600
SHAPES = [(ROWS,)] * 4 + [(ROWS, 6), (ROWS, 6), (ROWS, 20), (6,), (20,), (6, 6), (20, 20), (20, 6)]
# The function, its NumPy form, and the shapes of its operands.
CALLS = [
    *((gl.matmul, np.matmul, [(ROWS, p), (p, *q)]) for p, q in ((6, ()), (20, ()), (6, (6,)), (20, (6,)))),
    *((gl.gram, lambda x, w: x.T * w @ x, [(ROWS, p), (ROWS,)]) for p in (6, 20)),
    *((lambda x, v, out: gl.matmul(x.T, v, out=out), lambda x, v: x.T @ v, [(ROWS, p), (ROWS,)]) for p in (6, 20)),
    (gl.crossprod, lambda x, y: x.T @ y, [(ROWS, 20), (ROWS, 6)]),
    (gl.quadratic_diag, lambda x, a: (x @ a * x).sum(axis=1), [(ROWS, 6), (6, 6)]),
]
LARGEST_EXACT = 1e4


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = [self.new(shape) for shape in self.random.sample(SHAPES, len(SHAPES))]
        self.calls = [self.new_call() for _ in range(5)]

    def new(self, shape):
        """A resident array, and the values that it should have."""
        if self.random.random() < 0.3:
            return gl.zeros(shape), np.zeros(shape)
        values = np.sign(whole(*shape, seed=self.random.randrange(1000))).copy(order=self.random.choice("CF"))
        return gl.resident(values, copy=True), values

    def one_of(self, shape):
        return self.random.choice([index for index, (held, _) in enumerate(self.arrays) if held.shape == shape])

    def new_call(self):
        function, reference, shapes = self.random.choice(CALLS)
        operands = [(self.one_of(shape), self.random.random() < 0.8) for shape in shapes]
        out = self.one_of(reference(*map(np.zeros, shapes)).shape) if self.random.random() < 0.6 else None
        return function, reference, operands, out

    def call(self):
        function, reference, operands, out = self.random.choice(self.calls)
        for index, _ in operands:
            if np.abs(self.arrays[index][1]).max() > LARGEST_EXACT:
                self.replace(index)
        expected = reference(*[self.arrays[index][1] for index, _ in operands])
        given = [self.arrays[index][0 if held else 1] for index, held in operands]
        result = function(*given, out=None if out is None else self.arrays[out][0])
        if out is None:
            np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-3)
        else:
            self.arrays[out] = result, expected

    def call_on_the_host(self):
        with gl.policy_context(mode="cpu"):
            self.call()

    def call_under_a_lower_limit(self):
        with gl.policy_context(memory_limit=0.4):
            self.call()

    def read(self, index=None):
        held, expected = self.random.choice(self.arrays) if index is None else self.arrays[index]
        np.testing.assert_allclose(values_of(held), expected, rtol=1e-12, atol=1e-3)

    def replace(self, index=None):
        index = self.random.randrange(len(self.arrays)) if index is None else index
        self.read(index)
        self.arrays[index][0].close()
        self.arrays[index] = self.new(self.arrays[index][1].shape)

    def step(self):
        steps = [self.call, self.call_on_the_host, self.call_under_a_lower_limit, self.read, self.replace]
        self.random.choices(steps, [30, 1, 1, 2, 2])[0]()


@pytest.mark.parametrize("seed", range(12))
def test_every_value_is_numpys(seed):
    sizes = random.Random(seed).choices([30_000, 90_000, 250_000, 2**20], k=1 + seed % 3)
    with gl.testing.simulated_devices(memory=sizes, seed=seed) as devices, gl.diagnostics.capture() as records:
        with gpu_if_possible(deterministic=seed % 4 == 3):
            program = Program(seed)
            for _ in range(100):
                program.step()
            for index, (held, _) in enumerate(program.arrays):
                program.read(index)
                held.close()
        assert [device.allocated for device in devices] == [0] * len(sizes)
    assert sum(record.route == "gpu" for record in records) > 50
