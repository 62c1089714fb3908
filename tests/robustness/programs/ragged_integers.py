"""The kernel that multiplies resident small integers by a vector, on shapes that fill no block."""

import itertools

import numpy as np

import gpu_linalg as gl
from tests.robustness.helpers import values_of, whole
from tests.support.routes import recorded


def main():
    for shape, order in itertools.product([(1, 1), (257, 3), (5003, 67), (9, 9001)], "CF"):
        x = whole(*shape).astype(np.int8, order=order)
        with gl.policy_context(mode="gpu", devices="0"), gl.resident(x) as held:
            for matrix, own in ((x, held), (x.T, held.T)):
                vector = whole(matrix.shape[1])
                with gl.resident(vector) as factor, gl.empty(len(matrix)) as out:
                    _, record = recorded(gl.matmul, own, factor, out=out)
                    assert (record.route, record.kernel) == ("gpu", "small-integer kernel"), record
                    np.testing.assert_array_equal(values_of(out), matrix @ vector)


if __name__ == "__main__":
    main()
