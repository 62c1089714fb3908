"""`all_finite`, `copy` and `mirror`, cut into many pieces."""

import numpy as np
import pytest

from gpu_linalg._backends.host import all_finite, copy, elementwise, team

VIEWS = [lambda a: a, lambda a: a.T, lambda a: a[::-1, :, ::2], lambda a: a.transpose(1, 2, 0), np.ravel]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, four_threads):
    monkeypatch.setattr(elementwise, "PIECE_ENTRIES", 5)
    monkeypatch.setattr(elementwise, "MIRROR_WIDTH", 4)
    monkeypatch.setattr(team, "THREAD_COST", 10)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("dtype", "bad"), [("f8", np.nan), (">f4", -np.inf), ("c16", complex(0, np.inf))])
def test_all_finite_looks_at_every_entry(view, dtype, bad):
    array = view(np.full((3, 4, 7), 3e38, dtype))
    assert all_finite(array) is True
    for index in np.ndindex(array.shape):
        array[index] = bad
        assert all_finite(array) is False
        array[index] = 0


def test_all_finite_of_empty_integer_and_broadcast_arrays():
    assert all_finite(np.empty((0, 3)))
    assert all_finite(np.arange(50))
    assert all_finite(np.broadcast_to(1.0, (2**40, 3)))
    assert not all_finite(np.broadcast_to([1.0, np.nan], (2**40, 2)))


@pytest.mark.parametrize("view", VIEWS)
def test_copy_converts_and_broadcasts(view):
    out = view(np.full((3, 4, 7), np.nan, np.float32))
    source = np.arange(out.size).reshape(out.shape)
    copy(source, out)
    np.testing.assert_array_equal(out, source)
    copy(source[0], out)
    np.testing.assert_array_equal(out, np.broadcast_to(source[0], out.shape))


def test_copy_onto_itself_reversed():
    array = np.arange(100.0)
    copy(array[::-1], array)
    np.testing.assert_array_equal(array, np.arange(100.0)[::-1])


def test_copy_refuses_what_numpy_refuses():
    with pytest.raises(TypeError, match="Cannot cast"):
        copy(np.ones(50, complex), np.ones(50))
    with pytest.raises(ValueError, match="broadcast"):
        copy(np.ones(49), np.ones(50))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [1, 4, 5, 18])
def test_mirror(size, order):
    values = np.arange(size * size).reshape(size, size) * (1 + 1j)
    out = np.where(np.tri(size), values, np.nan).copy(order)
    elementwise.mirror(out)
    np.testing.assert_array_equal(out, np.tril(values) + np.tril(values, -1).T)
