"""Products and fits over Dask arrays that are chunked by rows. Each chunk is worked on where it lies."""

from gpu_linalg._pickling import pickle_as_public
from gpu_linalg.dask._requirements import require_dask

require_dask()

from gpu_linalg.dask._glm import glm  # noqa: E402
from gpu_linalg.dask._least_squares import wls  # noqa: E402
from gpu_linalg.dask._products import crossprod, gram, matmul  # noqa: E402
from gpu_linalg.dask._qr import qr  # noqa: E402
from gpu_linalg.dask._resident import Resident, resident  # noqa: E402

__all__ = ["Resident", "crossprod", "glm", "gram", "matmul", "qr", "resident", "wls"]

pickle_as_public(__name__)
