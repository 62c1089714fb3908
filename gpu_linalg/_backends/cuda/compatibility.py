"""Which of NVIDIA's libraries suit which drivers and cards, and the commands that install them. Needs no CUDA.

A library loads whatever the driver and the cards are. Its calls then fail with codes that do not name the cause.
"""

from collections.abc import Sequence

from gpu_linalg._backends.device.protocol import SOLVER
from gpu_linalg._backends.errors import Unsupported

Capability = tuple[int, int]

OLDEST_CUDA, NEWEST_CUDA = 12, 13
GET_DRIVER = "install a current driver from https://www.nvidia.com/drivers; in Docker, add `--gpus all`"

_OLDEST_CARD = {12: (5, 0), 13: (7, 5)}
# They install beside CUDA 12's, whose names end in -cu12, and the loader prefers them. cuSOLVER loads the last two.
_CUDA_13_PACKAGES = "nvidia-cublas nvidia-cusolver nvidia-cuda-nvrtc nvidia-cusparse nvidia-nvjitlink"


def major_of(version: str) -> int:
    return int(version.partition(".")[0])


def pip_install(*requirements: str, upgrade: bool = False) -> str:
    return " ".join(["python -m pip install", *["--upgrade"] * upgrade, *(f'"{each}"' for each in requirements)])


def toolkit_packages(cuda: int) -> tuple[str, str]:
    return f"cuda-bindings=={cuda}.*", f"cuda-toolkit[cublas,cusolver,nvrtc]=={cuda}.*"


def suitable_cuda(driver: str, capabilities: Sequence[Capability]) -> int:
    """The newest CUDA that serves the driver and all the cards."""
    too_new = major_of(driver) < NEWEST_CUDA or any(each < _OLDEST_CARD[NEWEST_CUDA] for each in capabilities)
    return OLDEST_CUDA if too_new else NEWEST_CUDA


def reinstall(cuda: int, *, upgrade: bool = False) -> str:
    """The command that leaves the libraries of that CUDA as the ones that load."""
    install = pip_install(*toolkit_packages(cuda), upgrade=upgrade)
    return install if cuda == NEWEST_CUDA else f"python -m pip uninstall -y {_CUDA_13_PACKAGES} && {install}"


def old_driver(driver: str) -> Unsupported | None:
    if major_of(driver) >= OLDEST_CUDA:
        return None
    return Unsupported(f"the driver supports CUDA {driver}, but {OLDEST_CUDA} is needed", GET_DRIVER)


def driver_mismatch(library: str, version: str, driver: str) -> Unsupported | None:
    """A driver runs the libraries of its own major version, whatever their minor one, and those of older ones."""
    cuda = _cuda_of(library, version)
    if cuda <= major_of(driver):
        return None
    cause = f"{library} {version} is for CUDA {cuda}, but the driver supports only CUDA {driver}"
    return Unsupported(cause, reinstall(suitable_cuda(driver, ())))


def card_mismatch(library: str, version: str, capability: Capability) -> Unsupported | None:
    oldest = _OLDEST_CARD[min(max(_cuda_of(library, version), OLDEST_CUDA), NEWEST_CUDA)]
    if capability >= oldest:
        return None
    cause = f"{library} {version} needs compute capability {dotted(oldest)} or more, "
    cause += f"and the card has {dotted(capability)}"
    served = capability >= _OLDEST_CARD[OLDEST_CUDA]
    return Unsupported(cause, reinstall(OLDEST_CUDA) if served else "use a newer card")


def mismatch(library: str, version: str, driver: str, capability: Capability) -> Unsupported | None:
    return driver_mismatch(library, version, driver) or card_mismatch(library, version, capability)


def dotted(capability: Capability) -> str:
    return f"{capability[0]}.{capability[1]}"


def _cuda_of(library: str, version: str) -> int:
    """cuSOLVER's own major version is one behind."""
    return major_of(version) + (library == SOLVER)
