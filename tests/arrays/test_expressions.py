"""Each expression gives NumPy's value, in the kind of array that the rule says, from the place that the manual says."""

import numpy as np
import pytest

import gpu_linalg as gl
from tests.arrays.twins import conversions, held, plain_names, run_both, samples
from tests.support.routes import HOST, ONE_SIMULATED, THREE_SIMULATED, over_routes

few_routes = over_routes(lambda route: route in (HOST, THREE_SIMULATED) or route.name == "gpu-1")


def lines(text):
    """Pieces of code, separated by ¦ or by lines. Their names are those in `twins`."""
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ¦ ")]


WITH_THE_ROWS = lines("""
    v + w ¦ 2 - v ¦ host * v ¦ v / host ¦ np.float32(2) * single ¦ single * 2.5 ¦ single + v ¦ v // 0.3 ¦ 5 % w
    -odd ¦ +v ¦ abs(odd) ¦ odd ** 2 ¦ odd ** 0.5 ¦ odd ** -1 ¦ w ** v ¦ 2 ** v ¦ counts ** 2 ¦ counts / 2
    v + list(host) ¦ X * b ¦ X - F ¦ X * v[:, None] ¦ v[:, None] * b ¦ X + [1, 2, 3, 4, 5]
    odd < v ¦ odd == odd ¦ odd != 0 ¦ host >= v ¦ mask & (v > 0) ¦ True ^ mask ¦ ~mask | mask ¦ mask * v ¦ mask + 1
    np.exp(odd) ¦ np.log1p(odd) ¦ np.maximum(odd, 0) ¦ np.logaddexp(0, odd) ¦ np.isnan(odd) ¦ np.sqrt(counts)
    np.add(single, 1, dtype=float) ¦ np.multiply(v, w, dtype=np.float32) ¦ divmod(v, 0.3)[1] ¦ divmod(3, w)[0]
    special.expit(odd) ¦ special.xlogy(counts, w) ¦ special.gammaln(counts + 1) ¦ special.ndtr(v)
    X @ b ¦ np.matmul(X, b) ¦ np.dot(X, b) ¦ X.dot(np.eye(5)) ¦ X[:, 1:3] @ b[:2]
    np.where(mask, v, 0) ¦ np.where(host > 0, 1, single) ¦ np.where(mask, 1.0, 2.0) ¦ np.clip(odd, -1, w)
    odd.clip(0) ¦ odd.clip(max=1) ¦ np.clip(v, None, 0.5)
    np.clip(v, min=0) ¦ np.nan_to_num(odd) ¦ np.isclose(odd, odd)
    X.sum(axis=1) ¦ X.mean(1, keepdims=True) ¦ F.max(-1) ¦ np.min(X, axis=1) ¦ (X > 0).any(1) ¦ np.all(X > -1, 1)
    np.add.reduce(X, 1) ¦ np.linalg.norm(X, axis=1) ¦ np.linalg.norm(F, 1, 1) ¦ X.std(1) ¦ np.count_nonzero(X > 0, 1)
    np.zeros_like(odd) ¦ np.ones_like(X, dtype=bool) ¦ np.full_like(counts, 2.5) ¦ np.empty_like(v) > 9e999
    v.astype(np.float32) ¦ mask.astype(float) ¦ np.astype(odd, bool) ¦ F.copy() ¦ np.copy(v) ¦ v.real
    v[:, None] ¦ X[:, 2] ¦ X[..., -1] ¦ X[5:40] ¦ X[5:40, 1:] * 2 ¦ v[1:] - v[:-1] ¦ X[::-2] ¦ X[:0] ¦ X.T[1]
    X[:, [4, 0, 0, -2]] ¦ F[3:, b > 1] ¦ X[:, []] ¦ v.reshape(-1, 1) ¦ v[:, None].ravel() ¦ np.squeeze(X[:, :1])
    np.expand_dims(v, 1) ¦ X[:, :1].flatten() ¦ np.atleast_1d(v)
""")
TO_NUMPY = lines("""
    v.sum() ¦ np.sum(X, axis=0) ¦ X.sum(axis=(0, 1), keepdims=True) ¦ mask.sum() ¦ single.sum(dtype=float)
    counts.mean() ¦ single.mean() ¦ X.mean(0) ¦ odd.max() ¦ np.min(v) ¦ mask.any() ¦ np.all(w) ¦ X.T.sum(axis=1)
    np.add.reduce(X) ¦ np.maximum.reduce(v) ¦ np.linalg.norm(X) ¦ np.linalg.norm(v, np.inf) ¦ np.linalg.norm(counts)
    v.var() ¦ np.std(X, axis=0, ddof=1) ¦ np.average(v, weights=w) ¦ np.average(X, 0, w) ¦ np.count_nonzero(odd)
    np.allclose(v, v + 1e-12) ¦ np.allclose(odd, odd) ¦ np.array_equal(odd, odd, True) ¦ np.array_equal(v, X)
    v @ w ¦ host @ X ¦ np.dot(v, X) ¦ X.T @ v ¦ np.shape(X) ¦ np.ndim(v) ¦ np.size(X, 1) ¦ X.size ¦ single.itemsize
    v[3] ¦ X[-1] ¦ X[40, 2] ¦ X[7, 1::2] ¦ X.T[:, 9] ¦ v[::-1][np.int64(2)] ¦ v[3, ...] ¦ X[4:5, 0][0] ¦ 2 in counts
    np.shares_memory(X, X[:, 0]) ¦ np.result_type(single, 1.0).name ¦ np.iscomplexobj(z)
""")
PICKED_ROWS = lines("""
    X[mask] ¦ v[v > 0] ¦ F[[3, -1, 3]] ¦ X[counts]
    X[host > 0, 2] ¦ X[mask, 1:] ¦ v[[]] ¦ mask[small[:0]] ¦ v[np.int8([3, -8, 0])]
""")
ROWS_FROM_THE_HOST = lines("""
    np.frexp(v)[1] ¦ special.j0(v) ¦ np.add(v, 1, order='C') ¦ v.round(2) ¦ np.cumsum(v)
    X.argmax(axis=1) ¦ np.median(X, 1) ¦ np.multiply.reduce(X, 1) ¦ np.column_stack([v, host]) ¦ np.sort(X)
    np.stack((v, w), axis=1) ¦ v == None ¦ np.interp(v, b, b) ¦ np.isin(counts, [1, 2]) ¦ np.subtract.outer(v, b)
    np.add(counts, 1, where=mask, out=np.zeros_like(counts))
""")
FROM_THE_HOST = lines("""
    np.median(v) ¦ np.sort(v) ¦ np.unique(v) ¦ np.concatenate([v, host, w]) ¦ np.linalg.lstsq(X, v)[0] ¦ np.cov(X.T)
    np.einsum("ij,i->j", X, v) ¦ np.where(mask) ¦ np.bincount(counts, weights=w) ¦ np.block([[X, F]]) ¦ X.ravel()
    v.sum(where=mask) ¦ v.max(initial=9) ¦ v.argmin() ¦ v.tolist() ¦ v.item(3) ¦ v.tobytes() ¦ z.imag ¦ z.var()
    v.astype(str) ¦ np.where(mask, "yes", "no") ¦ X[X > 0] ¦ X[np.arange(n), counts] ¦ X[None] ¦ X.T[[1, 0]]
    list(v) ¦ [row.sum() for row in X] ¦ list(reversed(v)) ¦ host[mask] ¦ b[counts] ¦ np.linalg.norm(X, 2)
    pd.Series(v) ¦ pd.DataFrame(X) ¦ pd.DataFrame({"v": v}) ¦ v * pd.Series(host) ¦ pd.Series(host) - v
    v + np.ma.masked_less(host, 0) ¦ np.add(np.ma.masked_less(host, 0), v) ¦ counts * np.timedelta64(1, "D")
    sparse.eye_array(n) @ v ¦ stats.norm.logpdf(v) ¦ special.logsumexp(X, axis=1) ¦ special.softmax(X, axis=1)
    np.random.default_rng(0).poisson(w) ¦ np.testing.assert_allclose(v, v) ¦ np.testing.assert_array_equal(X, X)
""")
WRITES = lines("""
    v += w ¦ v *= v ¦ X -= b ¦ X /= w[:, None] ¦ single += v ¦ w **= 2 ¦ w **= v ¦ mask |= v > 0 ¦ counts += 1
    X @= np.tri(5) ¦ v -= v.mean() ¦ host += v
    b -= X.sum(0) ¦ np.exp(v, out=v) ¦ np.exp(host, out=v) ¦ np.exp(v, host)
    np.add(v[:, None], 1, out=X) ¦ np.matmul(X, b, out=v) ¦ np.matmul(X, b, out=host) ¦ np.less(v, 0, out=w)
    np.multiply(v, 9, out=counts, casting="unsafe") ¦ np.clip(v, 0, 1, out=v) ¦ X.sum(1, out=v) ¦ np.copyto(v, w)
    v[mask] = 0 ¦ v[host > 0] = np.nan ¦ X[mask] = b ¦ X[X < 0] = 0 ¦ counts[mask] = 2.7 ¦ v[:] = w ¦ v[...] = 3
    v[:] = host ¦ X[:] = b ¦ single[:] = v ¦ v.fill(2) ¦ X[:, 1] = v ¦ F[:, -1] = 0 ¦ X[:, 2] += w ¦ X[:, 0] = X[:, 1]
    column = X[:, 3]; column *= 2 ¦ result = X[:, 3]; X += 1 ¦ column = v[:, None]; column += 1 ¦ X[:, 1][mask] = 7
    X[mask, 1] = 0 ¦ F[mask, :] = b ¦ X[mask, ...] = 2 ¦ np.log(v, out=v, where=v > 0)
    np.divide(counts, w, out=X[:, 0], where=mask) ¦ np.exp(F, out=X, where=b > 1) ¦ np.exp(v, out=single, where=True)
    result = v.copy(); v += 1 ¦ result = v + 0; v[:] = 0 ¦ v[1:].sum(); v += v
""")
OTHER_WRITES = lines("""
    v[3] = 1 ¦ X[2] = b ¦ X[2, 3] += 1 ¦ v[5:20] = 0 ¦ v[1:] += v[:-1] ¦ v[::-1] = v ¦ v[:] = v[::-1] ¦ X[:, 1:3] *= 2
    v[mask] = w[mask] ¦ v[mask] += 1 ¦ X[:, [0, 2]] = 1
    X[np.arange(n), counts] -= 1 ¦ v[[1, 1]] = [2, 3] ¦ v[:] = host[None]
    T = X.T; T *= host ¦ X.T[1] = v ¦ X.T[:, 3] = b ¦ np.add.at(v, counts, 1) ¦ np.add.at(b, counts, v) ¦ v.sort()
    v.put([1, 2], 0) ¦ v.partition(9) ¦ np.put(v, [4], 0) ¦ np.putmask(v, mask, w) ¦ np.place(v, mask, [1, 2])
    np.fill_diagonal(X, 0) ¦ np.copyto(v, w, where=mask) ¦ np.copyto(dst=v, src=1) ¦ np.copyto(host, v) ¦ z *= 1j
    np.cumsum(w, out=v) ¦ np.cumsum(w, 0, None, v) ¦ np.modf(odd, v, w) ¦ np.nan_to_num(odd, copy=False)
    np.power(counts, counts - 1, out=v, where=counts > 0) ¦ X[mask, ::-1] = b ¦ X[mask, 2] = w[mask]
    np.sum(X, 1, None, v)
    X.sum(1, out=host) ¦ np.dot(X, b, out=v) ¦ np.exp(v[:, None], out=X[:, :2])
    result = np.median(v, overwrite_input=True); v.sort() ¦ v += pd.Series(host).to_numpy() ¦ X[3:9][:, 1] = 5
""")
REFUSED = lines("""
    v + X ¦ counts += 0.5 ¦ np.exp(v, out=counts) ¦ np.exp(v, out=np.zeros(n, int)) ¦ np.add(v, 1, dtype=int) ¦ -mask
    v += X[:, :1] ¦ X @= b ¦ v & w ¦ v + "a" ¦ v + None
    small + 1000 ¦ X.sum(2) ¦ v[:0].max() ¦ hash(v) ¦ np.clip(v, 0)
    v[n] ¦ v[-n - 1] ¦ X[0, 5] ¦ v[:, 0] ¦ v[1.5] ¦ v[v] ¦ v[mask[1:]] ¦ X[[n]] ¦ X[:, [5]] ¦ X[:, mask] ¦ X[..., ...]
    v[n] = 0 ¦ v[:] = b ¦ v[mask] = b ¦ counts[:] = np.nan ¦ v[mask] = "a" ¦ v[mask[1:]] = 0 ¦ X[:, 0] = X ¦ v.fill(b)
    v[mask, 0] = 1 ¦ X[mask, 5] = 1 ¦ np.exp(v, out=v, where=w) ¦ np.exp(v, out=counts, where=mask)
    np.exp(v, out=v, where=X > 0) ¦ np.exp(X, out=v, where=mask)
    bool(v) ¦ float(v) ¦ int(X) ¦ f"{v:.2f}" ¦ range(counts) ¦ v.reshape(2, -1) ¦ v.astype(int, casting="safe")
    np.average(v, weights=0 * w) ¦ np.copyto(counts, v) ¦ v.no_such_method ¦ v.sum(axes=0) ¦ np.exp(v, out=b)
""")


def assert_stayed(route, records):
    assert not conversions(records)
    if route.ordinals and not route.tight:
        assert all(record.route == "gpu" or record.reason == "empty" for record in records)


@pytest.mark.parametrize("code", WITH_THE_ROWS)
def test_a_result_for_each_row_stays(route, code):
    kind, records = run_both(f"result = {code}")
    assert kind is gl.Array
    assert_stayed(route, records)
    assert route.tight or not any(record.bytes_out for record in records) or "v[1:]" in code


@pytest.mark.parametrize("code", TO_NUMPY)
def test_any_other_result_is_numpy(route, code):
    kind, records = run_both(f"result = {code}")
    assert kind is not gl.Array
    assert_stayed(route, records)


@pytest.mark.parametrize("code", PICKED_ROWS)
def test_picked_rows(route, code):
    kind, records = run_both(f"result = {code}")
    assert kind is gl.Array
    if route in (HOST, ONE_SIMULATED):
        assert_stayed(route, records)


@few_routes
@pytest.mark.parametrize("code", ROWS_FROM_THE_HOST + FROM_THE_HOST)
def test_anything_else_is_right_and_on_record(route, code):
    kind, records = run_both(f"result = {code}")
    assert (kind is gl.Array) == (code in ROWS_FROM_THE_HOST)
    assert conversions(records)


@pytest.mark.parametrize("code", WRITES)
def test_a_write_that_stays(route, code):
    assert_stayed(route, run_both(code)[1])


@few_routes
@pytest.mark.parametrize("code", OTHER_WRITES)
def test_any_other_write_arrives(route, code):
    run_both(f"v += 1; X += 1; {code}; v *= 2; X *= 2")


@few_routes
@pytest.mark.parametrize("code", REFUSED)
def test_what_numpy_refuses_is_refused_alike_and_changes_nothing(route, code):
    with pytest.raises((ArithmeticError, AttributeError, LookupError, TypeError, ValueError)) as caught:
        exec(code, plain_names() | samples())
    with held(samples()) as arrays:
        with pytest.raises(caught.type):
            exec(code, plain_names() | arrays)
        for name, values in samples().items():
            np.testing.assert_array_equal(arrays[name].numpy(), values)


@few_routes
@pytest.mark.parametrize(
    "code",
    lines("""
        X[0][1] = 5 ¦ X.ravel()[0] = 5 ¦ v.flat[0] = 5
        np.flip(X, 1)[0] = 5 ¦ np.split(v, [3])[0][:] = 5 ¦ z.imag[0] = 5
        for row in X: row += 1 ¦ v.byteswap(True) ¦ v.resize(3) ¦ v.setflags(write=False) ¦ v.view(int)[0] = 5
    """),
)
def test_a_write_that_could_not_arrive_raises(route, code):
    with held(samples()) as arrays, pytest.raises((ValueError, TypeError), match=r"read-only|cannot"):
        exec(code, plain_names() | arrays)


@few_routes
@pytest.mark.parametrize(
    "code",
    lines("""
        v += 1 ¦ v[0] = 1 ¦ v[v > 0] = 1 ¦ v[:] = v ¦ v[2:][:] = 1 ¦ np.exp(v, out=v) ¦ np.add.at(v, [0], 1) ¦ v.sort()
        v.fill(0) ¦ np.copyto(v, 0) ¦ np.clip(v, 0, 1, out=v) ¦ c = v[:, None]; c *= 2 ¦ gl.matmul(np.eye(n), v, out=v)
    """),
)
def test_a_borrowed_array_is_read_only(route, code):
    values = samples()["v"]
    with gl.asarray(values) as v:
        with pytest.raises(ValueError, match="borrows"):
            exec(code, plain_names() | {"v": v})
        np.testing.assert_array_equal((v + 0).numpy(), samples()["v"])
    np.testing.assert_array_equal(values, samples()["v"])
