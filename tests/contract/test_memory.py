"""Inputs larger than the devices stream through; nothing is moved or copied more often than it must be."""

import dataclasses

import numpy as np
import pytest
import threadpoolctl

import gpu_linalg as gl
from tests.support.checks import check
from tests.support.layouts import c_order, f_order
from tests.support.memory import peak_of
from tests.support.oracle import assert_agrees, expect
from tests.support.routes import HOST, LEAST_MEMORY, ONE_SIMULATED, THREE_SIMULATED, recorded
from tests.support.samples import Form

LARGE = [
    Form("tall@small", "matmul", ((4001, 40), (40, 9))),
    Form("small@wide", "matmul", ((9, 40), (40, 4001))),
    Form("long-inner", "matmul", ((20, 4001), (4001, 21))),
    Form("square", "matmul", ((301, 302), (302, 303))),
    Form("matrix@vector", "matmul", ((4001, 40), (40,))),
    Form("vector@matrix", "matmul", ((4001,), (4001, 40))),
    Form("stack@stack", "matmul", ((601, 16, 17), (601, 17, 8))),
    Form("gram", "gram", ((6001, 40), (6001,))),
    Form("crossprod", "crossprod", ((4001, 40), (4001, 7), (4001,))),
    Form("solve-matrix", "solve_triangular", ((30, 30), (30, 4001))),
    Form("solve-stack", "solve_triangular", ((101, 20, 20), (101, 20, 30))),
]


def over(forms):
    return pytest.mark.parametrize("form", forms, ids=lambda form: form.name)


@over(LARGE)
def test_large_inputs_are_striped_over_every_worker(route, form):
    for layout in (c_order, f_order):
        operands = [layout(operand) for operand in form.operands()]
        size, expected = sum(operand.nbytes for operand in operands), expect(form.function, *operands)
        assert size // 10 > expected.indivisible_bytes + LEAST_MEMORY, "too small for a true tenth"
        record = check(route, form.function, *operands)
        assert sorted(record.devices) == list(route.ordinals)
        if route.ordinals:
            assert record.bytes_in >= size
            assert record.bytes_out >= expected.value.nbytes
        if route.tight:
            assert record.stripes >= 10


@over(LARGE)
def test_devices_of_small_and_unequal_memory(form):
    route = dataclasses.replace(THREE_SIMULATED, memory=(60_000, 400_000, 150_000))
    with route.active():
        assert check(route, form.function, *form.operands()).stripes > 3


@over(
    [
        Form("one-a", "matmul", ((30, 31), (400, 31, 8))),
        Form("one-b", "matmul", ((400, 8, 31), (31, 30))),
        Form("stack-of-one", "matmul", ((1, 30, 31), (400, 31, 8))),
        Form("tall@small", "matmul", ((3200, 31), (31, 30))),
        Form("one-factor", "solve_triangular", ((30, 30), (400, 30, 8))),
        Form("many-right-hand-sides", "solve_triangular", ((30, 30), (30, 3200))),
    ]
)
def test_a_shared_operand_is_uploaded_once_to_each_worker(route, form):
    operands = form.operands()
    record = check(route, form.function, *operands)
    shared, striped = sorted(operand.nbytes for operand in operands)
    if route.ordinals:
        assert shared + striped <= record.bytes_in <= shared * len(route.ordinals) + striped


def test_a_stack_made_by_broadcast_to_is_uploaded_once(route):
    a, b = Form("", "matmul", ((30, 31), (400, 31, 8))).operands()
    record = check(route, gl.matmul, np.broadcast_to(a, (400, 30, 31)), b)
    assert record.bytes_in <= a.nbytes * len(route.ordinals) + b.nbytes


@over([Form("gram", "gram", ((300, 200),)), Form("solve", "solve_triangular", ((200, 200), (200, 30)))])
def test_what_cannot_be_split_to_fit_is_refused_or_left_to_the_cpu(form):
    operands = form.operands()
    with ONE_SIMULATED.active(), gl.policy_context(memory_limit=100_000):
        with gl.diagnostics.capture() as records, pytest.raises(gl.DeviceError):
            form.function(*operands)
        with gl.policy_context(mode="auto", gemm_min_flops=0, trsm_min_flops=0):
            result, record = recorded(form.function, *operands)
    assert [(refused.route, refused.reason) for refused in records] == [("none", "does_not_fit")]
    expected = expect(form.function, *operands)
    ONE_SIMULATED.assert_took(record, expected.op, ["does_not_fit"])
    assert_agrees(result, expected)


@pytest.mark.slow
@over(
    [
        Form("tall@small", "matmul", ((100_000, 40), (40, 2))),
        Form("long-inner", "matmul", ((20, 100_000), (100_000, 20))),
        Form("matrix@vector", "matmul", ((100_000, 40), (40,))),
        Form("vector@matrix", "matmul", ((100_000,), (100_000, 40))),
        Form("stack@vector", "matmul", ((2500, 40, 40), (40,))),
        Form("gram", "gram", ((100_000, 40),)),
        Form("gram-weighted", "gram", ((100_000, 40), (100_000,))),
        Form("crossprod", "crossprod", ((100_000, 20), (100_000, 20), (100_000,))),
        Form("crossprod-vector", "crossprod", ((100_000, 40), (100_000,), (100_000,))),
        Form("solve", "solve_triangular", ((2000, 2000), (2000, 2))),
    ]
)
def test_the_host_never_copies_a_contiguous_input_whole(form):
    given = form.operands()
    # Each thread has a block of scratch, so their number is fixed.
    with HOST.active(), threadpoolctl.threadpool_limits(2):
        for layout in (c_order, f_order):
            operands = [layout(operand) for operand in given]
            (_, record), peak = peak_of(recorded, form.function, *operands)
            assert (record.route, record.reason) == ("cpu", "mode_cpu")
            assert peak < max(operand.nbytes for operand in operands) / 2
