"""Which form of the fused kernel a card gets, and that it compiles and fits there. No GPU is needed."""

import itertools
import re

import numpy as np
import pytest

from gpu_linalg._backends.cuda import compiler
from gpu_linalg._backends.cuda.posing import POSES
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, only
from gpu_linalg._ops.cross.forms import AMPERE, HOPPER, PLAIN, form_for
from gpu_linalg._ops.cross.fused import CROSS
from gpu_linalg._ops.design.device.tabulate import TABULATE
from gpu_linalg._ops.map.device import APPLY, Routine, macros_for
from gpu_linalg._ops.matmul.integers import TIMES_VECTOR
from gpu_linalg._ops.reduce.device import FOLD
from tests.cards.emulator import Program
from tests.cards.samples import CARDS, HOPPER_CARD, laid_out


@pytest.mark.parametrize(
    ("capability", "ratio", "form"),
    [
        pytest.param((7, 0), 2, PLAIN, id="V100"),
        pytest.param((7, 5), 32, PLAIN, id="T4"),
        pytest.param((8, 0), 2, AMPERE, id="A100"),
        pytest.param((8, 6), 64, PLAIN, id="RTX 3090"),
        pytest.param((8, 9), 64, PLAIN, id="L4"),
        pytest.param((8, 9), 0, PLAIN, id="unknown ratio"),
        pytest.param((9, 0), 2, HOPPER, id="H100"),
        pytest.param((10, 0), 2, AMPERE, id="B200"),
        pytest.param((10, 3), 64, PLAIN, id="B300"),
        pytest.param((12, 0), 64, PLAIN, id="RTX 5090"),
    ],
)
def test_the_form_follows_the_float64_hardware(capability, ratio, form):
    assert form_for(HOPPER_CARD._replace(capability=capability, float32_to_float64_ratio=ratio)) is form


def first_launch(capability, columns, order):
    x = laid_out(np.ones((9, columns)), order, aligned=order == "C")
    return Program(CARDS[capability]).launches(x, None, np.ones(9), np.ones((columns, columns)), np.ones(1 << 15))[0]


@pytest.mark.parametrize("capability", POSES)
def test_a_block_fits_in_the_shared_memory(capability):
    for columns, order in itertools.product((5, 100), "CF"):
        assert 0 < first_launch(capability, columns, order).shared_bytes <= POSES[capability].shared_bytes


@pytest.fixture
def nvrtc():
    try:
        compiler.load_nvrtc()
    except Exception:
        pytest.skip("needs NVRTC, which the cu13 and cu12 extras install")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "instructions"),
    [
        ("7.5", {"fma.rn.f64"}),
        ("8.6", {"fma.rn.f64", "cp.async"}),
        ("8.0", {"m8n8k4", "cp.async"}),
        ("9.0", {"m16n8k8", "cp.async"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(sorted(value)),
)
def test_each_form_compiles_to_its_instructions(nvrtc, capability, instructions):
    def compiled(columns, order, **options):
        macros = first_launch(capability, columns, order).macros
        return compiler.compiled(CROSS.package, CROSS.file, macros, CARDS[capability].capability, **options)

    assert compiled(100, "C").startswith(b"\x7fELF")
    ptx = compiled(5, "F", as_ptx=True).decode()
    assert f".target sm_{capability.replace('.', '')}\n" in ptx
    assert ptx.endswith("\0")
    assert {each for each in ("fma.rn.f64", "cp.async", "m8n8k4", "m16n8k8") if each in ptx} == instructions


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(6, 1), (7, 5), (9, 0)], ids=str)
def test_the_kernels_of_designs_compile(nvrtc, capability):
    if capability < (7, 5) and not compiler.nvrtc_version().startswith("12."):
        pytest.skip("only CUDA 12 compiles for such a card")
    builds = {
        name: compiler.build(TABULATE.package, TABULATE.file, only(name), capability) for name in TABULATE.together
    }
    for name, build in builds.items():
        code = compiler.code_of(build)
        assert code.startswith(b"\x7fELF")
        assert set(re.findall(rb"\.text\.(\w+)", code)) == {name.encode()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "real", "capability"), [("int8", "double", (9, 0)), ("bool", "float", (7, 5))], ids=str
)
def test_the_kernel_of_small_integers_compiles(nvrtc, source, real, capability):
    code = compiler.compiled(TIMES_VECTOR.package, TIMES_VECTOR.file, {"SOURCE": source, "REAL": real}, capability)
    assert code.startswith(b"\x7fELF")


@pytest.mark.slow
def test_compiling_never_lifts_the_stack_limit(nvrtc):
    resource = pytest.importorskip("resource")
    limits = {resource.getrlimit(resource.RLIMIT_STACK)}
    job = compiler.build(FOLD.package, FOLD.file, only("real"), (9, 0))
    while not job.ends_within(0.001):
        limits.add(resource.getrlimit(resource.RLIMIT_STACK))
    assert job.result().startswith(b"\x7fELF")
    assert len(limits) == 1


def test_a_card_that_is_newer_than_the_compiler_is_named(nvrtc):
    with pytest.raises(KernelUnavailable, match=r"does not know compute capability 99\.0"):
        compiler.compiled(CROSS.package, CROSS.file, {}, (99, 0))


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=str)
@pytest.mark.parametrize(
    ("kernel", "entry"),
    [(APPLY, "light"), (APPLY, "integer"), (APPLY, "take"), (FOLD, "real"), (FOLD, "integer")],
    ids=lambda value: getattr(value, "file", value),
)
def test_each_kernel_of_map_and_reduce_compiles_alone(nvrtc, kernel, entry, capability):
    code = compiler.compiled(kernel.package, kernel.file, only(entry), capability)
    assert set(re.findall(rb"\.text\.(\w+)", code)) == {entry.encode()}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "capability"), [("scalar_power", (9, 0)), ("gammaln", (7, 5))], ids=str)
def test_a_long_function_compiles_without_the_others(nvrtc, name, capability):
    alone = compiler.compiled(APPLY.package, APPLY.file, macros_for(Routine(None, name, "heavy")), capability)
    assert b".text.heavy" in alone
    assert len(alone) < len(compiler.compiled(APPLY.package, APPLY.file, only("heavy"), capability)) / 2
