"""Calls and machines for the tests to decide about."""

from gpu_linalg.policy._facts import Card, Machine, Work

READY = Machine("ready", cards=1, room=2**34, cpu_threads=16, forgone=0.0)
NOT_STARTED = READY._replace(state="not_started", cards=0, room=0)
DATA_CENTRE_CARD = Card("NVIDIA Example 100", 2**36, (9, 0), 132, 1.98e9, 3.3e12, 2, "13.0")
CONSUMER_CARD = Card("NVIDIA Example 60", 2**33, (8, 9), 24, 2.4e9, 2.7e11, 64, "13.0")
H200 = Card("NVIDIA H200", 150 * 10**9, (9, 0), 132, 1.98e9, 4.815e12, 2, "13.0")
A100 = Card("NVIDIA A100", 40 * 10**9, (8, 0), 108, 1.41e9, 1.555e12, 2, "13.0")
RTX_4090 = Card("NVIDIA GeForce RTX 4090", 24 * 10**9, (8, 9), 128, 2.52e9, 1.008e12, 64, "13.0")
T4 = Card("Tesla T4", 16 * 10**9, (7, 5), 40, 1.59e9, 3.2e11, 32, "13.0")


def product(m, k, n, *, batch=1, resident=False, op="gemm", dtype="float64"):
    item = int(dtype.removeprefix("float")) // 8
    a, b, result = item * batch * m * k, item * batch * k * n, item * batch * m * n
    return Work(
        op=op,
        flops=2 * batch * m * k * n,
        rows=m,
        batch=batch,
        narrowest=min(m, k, n),
        operand_bytes=a + b,
        result_bytes=result,
        upload_bytes=b if resident else a + b,
        shared_bytes=b if batch == 1 else 0,
        download_bytes=result,
        fetch_bytes=0,
        least_bytes=item * (k * n + k + n),
        supported=True,
        empty=False,
        dtype=dtype,
    )


TINY = product(8, 8, 8)
LARGE = product(4096, 4096, 4096)
