"""What the tests assert of a call, besides its value."""

import numpy as np
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from gpu_linalg._backends.host import scratch
from tests.nn.reference import wide
from tests.support.memory import peak_of
from tests.support.routes import recorded

# The filters and one image of the largest convolution that the tests draw.
INDIVISIBLE_BYTES = 200_000


def run_on(route, op, function, *args, **kwargs):
    """The result of a call that must leave one record, and take the route unless no device can do it."""
    arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray | gl.Resident)]
    with route.limited(sum(array.nbytes for array in arrays), INDIVISIBLE_BYTES):
        result, record = recorded(function, *args, **kwargs)
    reasons = [] if record.dtype in ("float64", "float32", "float16") else ["unsupported_type"]
    if any(0 in shape for shape in (*record.shape, np.shape(result))):
        reasons.append("empty")
    route.assert_took(record, op, reasons)
    return result


def assert_rounds(result, expected, dtype, *, exactly=False):
    """`result` is `expected` in this type: to the bit, or within the rounding of an activation."""
    assert (result.shape, result.dtype.newbyteorder("=")) == (expected.shape, dtype)
    with np.errstate(over="ignore"):
        rounded = expected.astype(dtype)
    if exactly:
        np.testing.assert_array_equal(result, rounded)
    else:
        tolerance = np.finfo(dtype).eps * (1 if dtype == np.float16 else 8)
        np.testing.assert_allclose(wide(result), wide(rounded), rtol=tolerance, atol=tolerance)


def peak_bytes(function, *args, threads, **kwargs):
    """The result, and the most memory that the call held on the CPU, with no buffer kept from an earlier one."""
    with threadpool_limits(threads), gl.policy_context(mode="cpu"):
        function(*args, **kwargs)
        scratch._idle.clear()
        return peak_of(function, *args, **kwargs)
