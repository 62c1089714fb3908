"""Scripts whose only work is a fit. Their rows are copies of one block, which are quick to make and have its optimum.

Each takes the block's folder, the number of copies and the number of fits.
"""

import textwrap

from benchmarks import readme

_SCRIPT = """
import sys, time
import numpy as np

folder, copies, fits, times = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), []
counts = np.tile(np.load(folder + "/counts.npy"), copies)
{data}
time.sleep(0.1)  # NumPy's threads spin for a moment after its import

began = time.time()
import gpu_linalg as gl

with gl.diagnostics.capture() as records:
    for _ in range(fits):
{fit}

import json

grams = [(record.route, record.kernel) for record in records if record.op == "xtwx"]
print(json.dumps(dict(times=[began, *times], beta=beta.tolist(), grams=grams[: len(grams) // fits])))
"""


def _script(data: str, fit: str) -> str:
    return _SCRIPT.format(data=data, fit=textwrap.indent(fit, 8 * " "))


README_LOOP = _script(
    """
import threading

block = np.load(folder + "/block.npy")
x = np.empty((copies, *block.shape))
fillers = [threading.Thread(target=np.copyto, args=(part, block)) for part in np.array_split(x, 16)]
for thread in fillers:
    thread.start()
for thread in fillers:
    thread.join()
x = x.reshape(len(counts), -1)
""",
    "\n".join([*readme.source(), "times.append(time.time())", "del X, y, mu"]),
)

GLM_OF_A_TABLE = _script(
    """
import pandas as pd

table = pd.concat([pd.read_pickle(folder + "/block.pickle")] * copies, ignore_index=True)
penalty = copies * np.load(folder + "/penalty.npy")
""",
    """
beta = gl.glm(gl.design(table, intercept=True), counts, "poisson", penalty=penalty).coef
times.append(time.time())
""",
)

CUDA_ALONE = """
import time
import numpy

began = time.time()
from cuda.bindings import driver
from nvmath.bindings import cublas

driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])[1])
cublas.create()
print(time.time() - began)
"""
