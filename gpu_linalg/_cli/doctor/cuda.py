"""NVIDIA's packages, driver and libraries, each tried alone so that one failure does not hide the next."""

import os
import shutil
import sys
from collections.abc import Callable
from importlib import metadata

from gpu_linalg._backends.cuda import compatibility
from gpu_linalg._backends.cuda.compatibility import GET_DRIVER, Capability, pip_install
from gpu_linalg._cli.doctor.findings import Finding, cause_of

_PACKAGES = {"cuda-bindings": "cuda-bindings>=12.9,<14", "nvmath-python": "nvmath-python>=1.1,<2"}
_ACCURACY_VARIABLES = {
    "CUBLAS_EMULATE_DOUBLE_PRECISION": "cuBLAS may emulate float64, which changes its rounding",
    "NVIDIA_TF32_OVERRIDE": "NVIDIA's libraries may compute float32 in the less precise TF32",
}


def driver_version() -> str:
    from gpu_linalg._backends.cuda.driver import start

    return start()


def _capabilities() -> list[Capability]:
    try:
        from gpu_linalg._backends.cuda.driver import capabilities

        return capabilities()
    except Exception:  # the driver's own finding says why
        return []


def cublas_version() -> str:
    from gpu_linalg._backends.cuda import routines

    return routines.cublas_version()


def cusolver_version() -> str:
    from gpu_linalg._backends.cuda import solver

    return solver.cusolver_version()


def nvrtc_version() -> str:
    from gpu_linalg._backends.cuda import compiler

    return compiler.load_nvrtc()


def cudnn_version() -> str:
    from gpu_linalg.nn._conv.cudnn import backend as cudnn

    return cudnn.cudnn_version()


def _attempt(load: Callable[[], str]) -> tuple[str, Exception | None]:
    try:
        return load(), None
    except Exception as error:  # the bindings raise many unrelated types
        return "", error


def _fix(extra: str, *requirements: str) -> str:
    return f"{pip_install(*requirements)} (or, in a checkout: {pip_install(f'.[{extra}]')})"


def _package(name: str, has_gpu: bool) -> Finding:
    try:
        return Finding(name, metadata.version(name))
    except metadata.PackageNotFoundError:
        return Finding(name, "not installed", "problem" if has_gpu else "note", pip_install(_PACKAGES[name]))


def _driver(version: str, error: Exception | None) -> Finding:
    if error is None:
        if refusal := compatibility.old_driver(version):
            return Finding("driver", refusal.cause, "problem", refusal.fix)
        return Finding("driver", f"supports CUDA {version}")
    cause = cause_of(error)
    if isinstance(error, ImportError):
        return Finding("driver", f"not checked, for want of cuda-bindings ({cause})", "note")
    if "NO_DEVICE" in cause:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        return Finding("driver", "finds no GPU", "note", "unset CUDA_VISIBLE_DEVICES" if hidden else "")
    if cause.startswith("CUDA_ERROR") and "STUB_LIBRARY" not in cause:
        return Finding("driver", f"did not start: {cause}", "problem", f"reboot if it was updated, else {GET_DRIVER}")
    return Finding("driver", f"not found: {cause}", "note", f"if this machine has an NVIDIA GPU, {GET_DRIVER}")


def _loaded(name: str, version: str, effect: str, driver: str, cards: list[Capability]) -> Finding:
    """A library that suits only some of the cards is reported under the others."""
    refusal = compatibility.driver_mismatch(name, version, driver)
    if refusal is None and cards:
        refusal = compatibility.card_mismatch(name, version, max(cards))
    if refusal is None:
        return Finding(name, version)
    return Finding(name, f"{refusal.cause}, so {effect}", "problem" if name == "cuBLAS" else "note", refusal.fix)


def cuda_findings() -> list[Finding]:
    if sys.platform == "darwin":
        return [Finding("driver", "NVIDIA has none for macOS", "note")]
    driver, error = _attempt(driver_version)
    has_gpu = error is None or (isinstance(error, ImportError) and shutil.which("nvidia-smi") is not None)
    findings = [*(_package(name, has_gpu) for name in _PACKAGES), _driver(driver, error)]
    cards = _capabilities()
    major = compatibility.suitable_cuda(driver, cards) if driver else compatibility.NEWEST_CUDA
    toolkit = _fix(f"cu{major}", *compatibility.toolkit_packages(major))
    cudnn = _fix(f"cudnn-cu{major}", f"nvidia-cudnn-cu{major}==9.*")
    for name, load, effect, fix in (
        ("cuBLAS", cublas_version, "no GPU can be used", toolkit),
        ("cuSOLVER", cusolver_version, "Cholesky factors are computed on the CPU", toolkit),
        (
            "NVRTC",
            nvrtc_version,
            "float16 and gpu_linalg.nn run on the CPU, as do designs and sparse input; weighted products are slower",
            toolkit,
        ),
        ("cuDNN", cudnn_version, "convolutions do without this optional library, and some are slower", cudnn),
    ):
        version, error = _attempt(load)
        if error is None:
            checkable = driver and name != "cuDNN" and not compatibility.old_driver(driver)
            findings.append(_loaded(name, version, effect, driver, cards) if checkable else Finding(name, version))
        elif not has_gpu:
            findings.append(Finding(name, "did not load, and is not needed without a GPU", "note", f"for a GPU, {fix}"))
        else:
            needed = name == "cuBLAS"
            findings.append(
                Finding(name, f"did not load, so {effect}: {cause_of(error)}", "problem" if needed else "note", fix)
            )
    return findings


def variable_findings() -> list[Finding]:
    findings = []
    for name, effect in _ACCURACY_VARIABLES.items():
        value = os.environ.get(name)
        if value is None or value.strip() in ("", "0"):
            findings.append(Finding(name, "not set" if value is None else repr(value)))
        else:
            findings.append(Finding(name, f"{value!r}: {effect}", "note", f"unset {name}"))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        findings.append(Finding("CUDA_VISIBLE_DEVICES", repr(visible)))
    return findings
