"""A resident array refuses to be compared as if it were its values, and can still be found in a collection."""

import operator
import weakref

import numpy as np
import pandas as pd
import pytest

import gpu_linalg as gl


@pytest.fixture(params=["local", "dask"])
def make(request):
    if request.param == "local":
        return lambda: gl.resident(np.zeros((3, 1)))
    import dask.array as da

    import gpu_linalg.dask as gd

    return lambda: gd.resident(da.zeros((3, 1)))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_comparing_with_numbers_is_a_type_error(make, compare):
    with make() as handle:
        for other in (0, 0.0, False, np.float32(0), np.False_, [0, 0, 0], (0,), np.zeros((3, 1))):
            for pair in ((handle, other), (other, handle)):
                with pytest.raises(TypeError):
                    compare(*pair)
        with pytest.raises(TypeError):
            compare(handle, pd.Series([0, 0, 0]))


@pytest.mark.parametrize("use", [bool, operator.not_, list, float, sum, any, lambda handle: 0 in handle])
def test_no_protocol_answers_without_the_values(make, use):
    with make() as handle, pytest.raises(TypeError):
        use(handle)


def test_collections_find_a_handle_by_identity(make):
    with make() as first, make() as second:
        assert {first: 1, second: 2}[second] == 2
        assert len({first, second, first}) == 2
        assert second in weakref.WeakSet([first, second])
        assert [None, "auto", first, second].index(second) == 3
        assert (first == None, first != None, first == first, first == second) == (False, True, True, False)  # noqa: E711
