"""The kernels of `map` and `reduce` on shapes that fill no block. Arrays have allocations of their exact size."""

import itertools

import numpy as np

import gpu_linalg as gl
from gpu_linalg._ops.map import elementwise, taken, taken_columns
from gpu_linalg._ops.reduce import reduced
from tests.robustness.helpers import values_of, whole
from tests.support.routes import recorded

SHAPES = ((1, 1), (7, 3), (5003, 21), (33, 1031))


def exactly(expected, function, *arguments):
    result, record = recorded(function, *arguments)
    assert record.route == "gpu", record
    np.testing.assert_array_equal(values_of(result), expected)


def main():
    gl.set_policy(gl.Policy(mode="gpu", devices="0"))
    for (n, k), order, dtype in itertools.product(SHAPES, "CF", "df?"):
        x, row, last = np.array(whole(n, k), dtype, order=order), whole(k), np.array([-1, 0, -1])
        held = gl.asarray(x)
        exactly(x - row, elementwise, np.subtract, held, row)
        exactly(np.fmod(x, 3.0), elementwise, np.fmod, held, 3.0)
        exactly(x > 0, elementwise, np.greater, held, 0)
        exactly(x[last], taken, held, last % n)
        exactly(x[:, last], taken_columns, held, last % k)
        for axis in (None, 0, 1):
            exactly(x.sum(axis), reduced, "sum", held, axis)


if __name__ == "__main__":
    main()
