"""NVIDIA's packages, driver and libraries, each tried alone so that one failure does not hide the next."""

import os
import shutil
import sys
from collections.abc import Callable
from importlib import metadata

from gpu_linalg._cli.doctor.findings import Finding, cause_of

_PACKAGES = {"cuda-bindings": "cuda-bindings>=12.9,<14", "nvmath-python": "nvmath-python>=1.1,<2"}
_ACCURACY_VARIABLES = {
    "CUBLAS_EMULATE_DOUBLE_PRECISION": "cuBLAS may emulate float64, which changes its rounding",
    "NVIDIA_TF32_OVERRIDE": "NVIDIA's libraries may compute float32 in the less precise TF32",
}
_OLDEST_CUDA, _NEWEST_CUDA = 12, 13
_GET_DRIVER = "install a current driver from https://www.nvidia.com/drivers; in Docker, add `--gpus all`"


def driver_version() -> str:
    from gpu_linalg._backends.cuda.driver import start

    return start()


def cublas_version() -> str:
    from gpu_linalg._backends.cuda import routines

    return routines.cublas_version()


def cusolver_version() -> str:
    from gpu_linalg._backends.cuda import solver

    return solver.cusolver_version()


def nvrtc_version() -> str:
    from cuda.bindings import nvrtc

    return "{}.{}".format(*nvrtc.nvrtcVersion()[1:])


def cudnn_version() -> str:
    from gpu_linalg.nn._cuda import cudnn

    return cudnn.cudnn_version()


def _attempt(load: Callable[[], str]) -> tuple[str, Exception | None]:
    try:
        return load(), None
    except Exception as error:  # the bindings raise many unrelated types
        return "", error


def _install(*requirements: str) -> str:
    return "python -m pip install " + " ".join(f'"{requirement}"' for requirement in requirements)


def _fix(extra: str, *requirements: str) -> str:
    return f"{_install(*requirements)} (or, in a checkout: {_install(f'.[{extra}]')})"


def _package(name: str, has_gpu: bool) -> Finding:
    try:
        return Finding(name, metadata.version(name))
    except metadata.PackageNotFoundError:
        return Finding(name, "not installed", "problem" if has_gpu else "note", _install(_PACKAGES[name]))


def _driver(version: str, error: Exception | None) -> Finding:
    if error is None:
        if int(version.partition(".")[0]) < _OLDEST_CUDA:
            return Finding("driver", f"supports CUDA {version}, but {_OLDEST_CUDA} is needed", "problem", _GET_DRIVER)
        return Finding("driver", f"supports CUDA {version}")
    cause = cause_of(error)
    if isinstance(error, ImportError):
        return Finding("driver", f"not checked, for want of cuda-bindings ({cause})", "note")
    if "NO_DEVICE" in cause:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        return Finding("driver", "finds no GPU", "note", "unset CUDA_VISIBLE_DEVICES" if hidden else "")
    if cause.startswith("CUDA_ERROR") and "STUB_LIBRARY" not in cause:
        return Finding("driver", f"did not start: {cause}", "problem", f"reboot if it was updated, else {_GET_DRIVER}")
    return Finding("driver", f"not found: {cause}", "note", f"if this machine has an NVIDIA GPU, {_GET_DRIVER}")


def cuda_findings() -> list[Finding]:
    if sys.platform == "darwin":
        return [Finding("driver", "NVIDIA has none for macOS", "note")]
    version, error = _attempt(driver_version)
    has_gpu = error is None or (isinstance(error, ImportError) and shutil.which("nvidia-smi") is not None)
    findings = [*(_package(name, has_gpu) for name in _PACKAGES), _driver(version, error)]
    major = _OLDEST_CUDA if version and int(version.partition(".")[0]) <= _OLDEST_CUDA else _NEWEST_CUDA
    toolkit = _fix(f"cu{major}", f"cuda-bindings=={major}.*", f"cuda-toolkit[cublas,cusolver,nvrtc]=={major}.*")
    cudnn = _fix(f"cudnn-cu{major}", f"nvidia-cudnn-cu{major}==9.*")
    for name, load, effect, fix in (
        ("cuBLAS", cublas_version, "no GPU can be used", toolkit),
        ("cuSOLVER", cusolver_version, "Cholesky factors are computed on the CPU", toolkit),
        ("NVRTC", nvrtc_version, "float16 and gpu_linalg.nn run on the CPU, and weighted products are slower", toolkit),
        ("cuDNN", cudnn_version, "convolutions do without this optional library, and some are slower", cudnn),
    ):
        version, error = _attempt(load)
        if error is None:
            findings.append(Finding(name, version))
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
