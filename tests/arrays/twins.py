"""The same code, run on NumPy arrays and on Arrays."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

import gpu_linalg as gl

ROWS = 61


def samples():
    generator = np.random.default_rng(0)
    odd = generator.normal(size=ROWS)
    odd[:7] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, 5e-324]
    return {
        "X": generator.normal(size=(ROWS, 5)),
        "F": np.asfortranarray(generator.normal(size=(ROWS, 5))),
        "v": generator.normal(size=ROWS),
        "w": generator.uniform(0.5, 2.0, ROWS),
        "odd": odd,
        "single": generator.normal(size=ROWS).astype(np.float32),
        "mask": generator.random(ROWS) < 0.4,
        "counts": generator.integers(0, 5, ROWS),
        "small": generator.integers(0, 100, ROWS).astype(np.int8),
        "z": generator.normal(size=ROWS) + 1j,
    }


def plain_names():
    """What stays NumPy's on both sides."""
    arrays = {"host": np.linspace(-1, 2, ROWS), "b": np.arange(5.0), "n": ROWS}
    return {"np": np, "gl": gl, "pd": pd, "sparse": sparse, "special": special, "stats": stats, **arrays}


@contextmanager
def held(arrays):
    with ExitStack() as stack:
        yield {name: stack.enter_context(gl.asarray(values, copy=True)) for name, values in arrays.items()}


def conversions(records):
    return sum(record.op == "asarray" for record in records)


def assert_same(result, expected, ulps=64, note="", scale=1.0):
    """`scale` is the size of the terms that a result near zero may have been summed from."""
    if isinstance(expected, tuple | list):
        assert len(result) == len(expected), note
        for one, other in zip(result, expected, strict=True):
            assert_same(one, other, ulps, note, scale)
        return
    if isinstance(result, gl.Array):
        result = result.numpy()
    assert type(result) is type(expected), note
    if np.ma.isMaskedArray(expected):
        result, expected = result.filled(-1), expected.filled(-1)
    result, expected = np.asarray(result), np.asarray(expected)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(result, expected, strict=True, err_msg=note)
        return
    limits = np.finfo(expected.dtype)
    tolerance = ulps * float(limits.eps)
    floor = tolerance * scale + float(limits.tiny)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=floor, strict=True, err_msg=note)


def run_both(code):
    """Runs statements, and compares every array and any `result` that they set. Returns its type, and the records."""
    expected, arrays = plain_names() | samples(), samples()
    exec(code, expected)
    with held(arrays) as ours:
        names = plain_names() | ours
        with gl.diagnostics.capture() as records:
            exec(code, names)
        for name in ("result", "host", "b", *arrays):
            assert_same(names.get(name), expected.get(name), note=f"{name} after {code}")
        assert all(names[name] is ours[name] for name in ours)
        kind = type(names.get("result"))
        names.clear()
    return kind, records
