"""An operation may have several results, of any type, each combined in its own way."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._operands.reading import as_operand, as_out
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import Kernel
from gpu_linalg._plan.op import Op
from gpu_linalg._run.entry import dispatch
from tests.robustness.helpers import gpu_if_possible, values_of, warned, whole
from tests.support.routes import over_routes, recorded

INT64 = np.dtype(np.int64)

pytestmark = pytest.mark.usefixtures("one_limit")


def summaries_of(x):
    """Each row's sum, each column's largest entry, and each column's count of positive ones."""
    return x.sum(axis=1), x.max(axis=0), (x > 0).sum(axis=0)


class Summaries(Kernel):
    """In NumPy on simulated memory."""

    replayable = True

    def on_host(self, operands, results):
        for result, values in zip(results, summaries_of(operands[0]), strict=True):
            result[...] = values
        return "summaries"

    def on_device(self, blas, operands, results):
        def run():
            sums, largest, counts = (view(*result) for result in results)
            sums[...], own_largest, own_counts = summaries_of(view(*operands[0]))
            largest[...] = np.maximum(largest, own_largest) if blas.adds[1] else own_largest
            counts[...] = counts + own_counts if blas.adds[2] else own_counts

        view = blas.routines.memory.view
        blas.routines.queue(run)
        return "summaries"

    def spot_check(self, operands, results, random):
        return all(map(np.array_equal, results, summaries_of(operands[0])))


def bind(x, *, out=None):
    operand = as_operand(x, "x")
    geometry = geometry_of("np->n,p,p", "n", (operand.shape,))._replace(types=(FLOAT64, FLOAT64, FLOAT64, INT64))
    results = Result(FLOAT64), Result(FLOAT64, combine=functools.partial(functools.reduce, np.maximum)), Result(INT64)
    out = as_out(out, operand.shape[:1], FLOAT64)
    return Call("gemv", (operand,), (operand.shape,), geometry, results, operand.size, Summaries(), out)


SUMMARIES = Op("gemv", bind, 1)


def summaries(x, *, out=None):
    return dispatch(SUMMARIES, (x,), (), out)


def assert_right(results, x):
    for result, expected in zip(results, summaries_of(x), strict=True):
        assert_array_equal(values_of(result), expected, strict=True)


def sloping(rows):
    """Each column's largest entry lies in another stripe."""
    return whole(rows, 5) - np.abs(np.arange(rows)[:, None] - np.linspace(0, rows, 5).round()) // 8


@pytest.mark.slow
@over_routes(lambda route: not route.real)
@pytest.mark.parametrize("rows", [7, 20_000])
@pytest.mark.parametrize("verify", [0, 1])
def test_on_every_route(route, rows, verify):
    x = sloping(rows)
    with gl.policy_context(verify=verify), gl.resident(x) as held, gl.zeros(rows) as sums:
        for operand, out in itertools.product((x, held), (None, np.empty(rows), sums)):
            for _ in range(3):
                results, record = recorded(summaries, operand, out=out)
                route.assert_took(record, "gemv")
                assert out is None or results[0] is out
                assert_right(results, x)


@pytest.mark.parametrize("error", ["lost", "out_of_memory"])
@pytest.mark.parametrize("memory", [(12_000,), (12_000, 7000)], ids=len)
def test_each_command_fails(memory, error):
    x = sloping(600)
    for after in itertools.count():
        with gl.testing.simulated_devices(memory=memory) as devices, gpu_if_possible(), warned():
            devices[0].fail(after, error)
            results, record = recorded(summaries, x)
        assert_right(results, x)
        if not record.faults:
            break
    assert after > 10
