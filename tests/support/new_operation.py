"""Checks of `row_squares`, for a process whose package has it. See test_adding_an_operation.py."""

from pathlib import Path

import numpy as np

import gpu_linalg as gl
from gpu_linalg._backends.cuda import compiler
from gpu_linalg._cli import main
from gpu_linalg._cli.calibrate.probes import CORE_PROBES
from gpu_linalg._cli.doctor.self_test import self_test
from tests.support.routes import ROUTES, recorded
from tests.support.samples import normal


def on_routes(real):
    x = np.rint(9 * normal(3000, 7))
    expected = (x * x).sum(axis=1)
    for route in (route for route in ROUTES if route.real == real):
        with route.active(), route.limited(x.nbytes):
            for operand in (x, np.asfortranarray(x), x.astype(np.int16)):
                with gl.policy_context(verify=1):
                    foreseen = gl.explain(gl.row_squares, operand)
                    result, record = recorded(gl.row_squares, operand)
                route.assert_took(record, "row_squares")
                assert (foreseen.route, foreseen.stripes, foreseen.bytes_in) == (
                    record.route,
                    record.stripes,
                    record.bytes_in,
                )
                np.testing.assert_array_equal(result, expected, strict=True)
            assert (gl.try_gpu(gl.row_squares, x) is None) == (not route.ordinals)
            with gl.resident(x) as held, gl.empty(len(x)) as out:
                for _ in range(3):
                    route.assert_took(recorded(gl.row_squares, held, out=out)[1], "row_squares")
                np.testing.assert_array_equal(out.numpy(), expected)
        print(route.name)


def through_the_tools():
    rates = gl.Policy.from_file(Path(__file__).parents[1] / "released" / "4517ad6" / "calibration.toml").rates
    assert rates.of("row_squares") == rates.of("gemv") != rates.of("gemm")
    assert gl.row_squares in [probe.function for probe in CORE_PROBES]
    with gl.testing.simulated_devices():
        with gl.policy_context(row_squares_min_flops=1000):
            assert [gl.explain(gl.row_squares, (n, 5)).route for n in (99, 100)] == ["cpu", "gpu"]
            main(["explain", "row_squares", "1Mx16"])
        for finding in self_test([0]):
            print(f"{finding.name}: {finding.text}")


def compiled():
    from gpu_linalg._ops.row_squares.kernel import SQUARES

    try:
        compiler.load_nvrtc()
    except Exception:
        print("no NVRTC")
    else:
        print(compiler.compiled(SQUARES.package, SQUARES.file, {}, (9, 0))[1:4].decode())
