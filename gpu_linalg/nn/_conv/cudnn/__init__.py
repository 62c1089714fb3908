"""Convolutions in NVIDIA's optional library. Nothing of CUDA is imported until it is needed."""

import functools

from gpu_linalg._backends.cuda.loading import load_library
from gpu_linalg._loading import load

NOT_IN_C_ORDER = "cuDNN is given only arrays in C order"


@functools.cache
def cudnn_problem() -> str:
    """Why cuDNN cannot be used, with the cure, or nothing."""
    return load_library("cuDNN", _load_cudnn) and "cuDNN did not load; install the cudnn-cu13 or cudnn-cu12 extra"


def _load_cudnn() -> str:
    load("gpu_linalg.nn._conv.cudnn.backend")
    from gpu_linalg.nn._conv.cudnn.backend import cudnn_version

    return cudnn_version()
