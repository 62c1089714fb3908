"""Categorical and sparse columns go through the library as one design, in the fit and after it."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import tabmat
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg.glum import _frames, _matrix, _sources
from gpu_linalg.glum._sources import source_of
from tests.glum.problems import (
    CV,
    PLAIN,
    ROWS,
    assert_close,
    estimators,
    fit_both,
    frame,
    main_routes,
    problem,
    routes_without_a_gpu,
    simulated_route,
    weights_and_offset,
)
from tests.support.memory import peak_of
from tests.support.routes import over_routes

both_kinds = pytest.mark.parametrize("kind", [PLAIN, CV])
on_the_host = over_routes(lambda route: route.name == "host")


def took(route, records, layout="design"):
    """The operations, all of which took the route with X in this layout."""
    for record in records:
        route.assert_took(record, record.op)
        assert layout in (None, record.layouts[0])
    return {record.op for record in records}


def assert_same_attributes(ours, theirs):
    assert vars(ours).keys() == vars(theirs).keys()
    for name in "feature_names_", "term_names_", "n_features_in_", "_num_obs", "n_iter_":
        assert getattr(ours, name) == getattr(theirs, name)
    for name in "_categorical_levels_", "has_missing_category_", "_feature_dtypes_", "feature_dtypes_":
        assert vars(ours).get(name) == vars(theirs).get(name)


def fit_and_predict(route, kind, x, y, fit_arguments=None, **parameters):
    penalty = {"alpha": 0.02} if kind == PLAIN else {}
    ours, theirs, records = fit_both(route, kind, x, y, fit_arguments, **penalty | parameters)
    took(route, records)
    assert_same_attributes(ours, theirs)
    with gl.diagnostics.capture() as records:
        assert_close(ours.predict(x), theirs.predict(x))
    assert took(route, records, None) == {"gemv"}
    return ours, theirs


def with_gaps():
    table, y = frame()
    table.loc[5::7, "region"] = None
    table.loc[3::11, "sex"] = None
    return table, y


@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_frame_is_one_resident_design(route, uploads, l1_ratio):
    table, y = frame()
    ours, _ = fit_and_predict(route, PLAIN, table, y, weights_and_offset(), l1_ratio=l1_ratio)
    assert (ours.coef_ == 0).any() == (l1_ratio > 0)
    assert uploads() == ([gl.design(table).nbytes] if route.ordinals else [])


@pytest.mark.parametrize("obstacle", ["no compiler", "no device"])
def test_the_mode_gpu_leaves_blocks_to_glum_if_no_device_can_take_them(obstacle, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: library == COMPILER and "install it")
    table, y = frame()
    devices = nullcontext() if obstacle == "no device" else gl.testing.simulated_devices()
    with devices, gl.policy_context(mode="gpu"):
        for x in table, sparse.csr_array(problem()[0]):
            ours, theirs = estimators(PLAIN, drop_first=True)
            with pytest.warns(RuntimeWarning, match="left to glum"), gl.diagnostics.capture() as records:
                predicted = ours.fit(x, y).predict(x)
            assert not records
            assert_close(predicted, theirs.fit(x, y).predict(x))


@pytest.mark.slow
@over_routes(lambda route: route.tight)
def test_a_frame_larger_than_device_memory(route):
    table, y = frame()
    table, y = pd.concat([table] * 4), np.tile(y, 4)
    ours, theirs = estimators(PLAIN, drop_first=True)
    with route.limited(4 * gl.design(table).nbytes), gl.diagnostics.capture() as records:
        ours.fit(table, y)
    assert took(route, records) == {"gemv", "xtwx"}
    assert_close(ours.coef_, theirs.fit(table, y).coef_)


@pytest.mark.slow
@routes_without_a_gpu
@pytest.mark.parametrize(
    "parameters",
    [
        {"fit_intercept": False},
        {"scale_predictors": True, "l1_ratio": 0.5},
        {"hessian_approx": 0.3},
        {"P1": np.arange(19.0), "P2": np.arange(1.0, 20), "l1_ratio": 0.5},  # one for each column of the frame
        {"categorical_format": "{category} of {name}", "drop_first": True},
        {"family": "normal"},
        {"copy_X": True},
        {"force_all_finite": False},
        {"alpha_search": True, "alpha": [50, 0.3, 0.01], "l1_ratio": 1},
    ],
    ids=lambda parameters: ",".join(parameters),
)
def test_options(route, parameters):
    fit_and_predict(route, PLAIN, *frame(), weights_and_offset(), **parameters)


@routes_without_a_gpu
@pytest.mark.parametrize("method", ["zero", "convert"])
@pytest.mark.parametrize("drop_first", [False, True])
def test_missing_categories(route, method, drop_first):
    options = {"cat_missing_method": method, "cat_missing_name": "none", "drop_first": drop_first}
    ours, theirs = fit_and_predict(route, PLAIN, *with_gaps(), **options)
    assert ("region[none]" in ours.feature_names_) == (method == "convert")
    assert_close(ours.predict(frame()[0]), theirs.predict(frame()[0]))


def odd_levels(table):
    return table.assign(
        region=table["region"].cat.set_categories(list("zfedcbay"), ordered=True),
        only=pd.Categorical(["all"] * ROWS),
        constant=7.1,
        year=np.arange(ROWS) % 20 + 2000,
    )


FORMS = {
    "odd levels": odd_levels,
    "small numbers": lambda table: table.assign(a=table["x0"] > 0, b=(3 * table["x1"]).astype("i1")).astype(
        {"x2": "f4"}
    ),
    "sparse numbers": lambda table: table[["x0", "region", "rare"]].astype({"rare": pd.SparseDtype(float, 0)}),
    "many numbers": lambda table: table.join(pd.DataFrame(np.eye(ROWS, 70)).add_prefix("row")),
    "nullable numbers": lambda table: table.assign(count=pd.array(np.arange(ROWS) % 5, "Int64")),
    "one factor": lambda table: table[["region"]],
    "tabmat": tabmat.from_df,
    "tabmat factor": lambda table: tabmat.CategoricalMatrix(table["region"]),
    "csc": lambda table: sparse.csc_matrix(problem()[0].clip(1) - 1),
    "csr": lambda table: sparse.csr_matrix(problem()[0].clip(1) - 1),
}


@pytest.mark.slow
@main_routes
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("drop_first", [False, True])
def test_other_forms_of_x(route, form, drop_first):
    table, y = frame()
    fit_and_predict(route, PLAIN, FORMS[form](table), y, weights_and_offset(), drop_first=drop_first)


@pytest.mark.slow
@routes_without_a_gpu
@pytest.mark.parametrize("form", ["odd levels", "tabmat", "csc"])
def test_cross_validation(route, uploads, form):
    table, y = frame()
    fit_and_predict(route, CV, FORMS[form](table), y, weights_and_offset(), l1_ratio=0.5)
    assert len(uploads()) == bool(route.ordinals)


@routes_without_a_gpu
@pytest.mark.parametrize("form", ["tabmat", "csc"])
def test_float32_stays_float32(route, form):
    table, y = frame()
    x = FORMS[form](table).astype(np.float32)
    with gl.diagnostics.capture() as records:
        ours, theirs = (model.fit(x, y) for model in estimators(PLAIN, alpha=0.02))
    assert took(route, records) == {"gemv", "xtwx"}
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4, strict=True)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-3, strict=True)


@routes_without_a_gpu
def test_a_wide_design_gives_no_square_for_its_deviations_or_a_few_columns(route, monkeypatch):
    monkeypatch.setattr(_matrix, "_WIDEST_FOR_GRAM", 10)
    plain = tabmat.from_df(odd_levels(frame()[0]))
    matrix, weights, cols = _matrix.RoutedMatrix(source_of(plain)), np.full(ROWS, 1 / ROWS), np.arange(12, dtype="i4")
    with gl.diagnostics.capture() as records:
        assert_close(matrix.standardize(weights, True, True)[2], plain.toarray().std(axis=0))
        assert_close(matrix.sandwich(weights, None, cols), plain.sandwich(weights, None, cols))
    assert took(route, records) == {"gemv"}


@routes_without_a_gpu
@pytest.mark.parametrize("form", ["odd levels", "tabmat", "csr"])
def test_a_small_problem_is_left_to_glum_unless_a_gpu_is_demanded(route, monkeypatch, least_entries, form):
    monkeypatch.setattr(_sources, "_LEAST_ENTRIES", least_entries)
    table, y = frame()
    x = FORMS[form](table)
    with gl.diagnostics.capture() as records:
        ours, theirs = (model.fit(x, y) for model in estimators(PLAIN, alpha=0.02))
    assert took(route, records) == ({"gemv", "xtwx"} if route.ordinals else set())
    assert_close(ours.predict(x), theirs.predict(x))


@on_the_host
def test_a_plain_frame_is_never_given_to_tabmat(route, monkeypatch):
    lengths, from_df = [], tabmat.from_df
    monkeypatch.setattr(
        _frames.tabmat, "from_df", lambda df, **options: lengths.append(len(df)) or from_df(df, **options)
    )
    table, y = frame()
    model = estimators(PLAIN, drop_first=True)[0].fit(table, y, store_covariance_matrix=True)
    model.predict(table), model.std_errors(table, y)
    assert lengths == [1]


@pytest.mark.slow
@on_the_host
def test_a_fit_takes_little_more_memory_than_its_vectors(route):
    table, y = frame()
    table, y = pd.concat([table] * 300, ignore_index=True), np.tile(y, 300)
    ours, theirs = estimators(PLAIN, drop_first=True)
    assert peak_of(ours.fit, table, y)[1] < peak_of(theirs.fit, table, y)[1] / 2


@main_routes
@pytest.mark.parametrize("data", [problem, frame])
@pytest.mark.slow
def test_predictions(route, data):
    (x, y), extras = data(), weights_and_offset()
    ours, theirs, _ = fit_both(route, PLAIN, x, y, alpha_search=True, alpha=[0.1, 0.01])
    ours = pickle.loads(pickle.dumps(ours))
    with gl.diagnostics.capture() as records:
        for which in {}, {"alpha": 0.1}, {"alpha_index": [1, 0]}:
            offset = extras["offset"]
            assert_close(ours.linear_predictor(x, offset, **which), theirs.linear_predictor(x, offset, **which))
        assert_close(ours.predict(x, **extras), theirs.predict(x, **extras))
        assert_close(ours.predict(x[:1]), theirs.predict(x[:1]))
        assert_close(ours.score(x, y), theirs.score(x, y))
    assert took(route, records, "design" if data is frame else None) == {"gemv"}
    assert not any(record.resident[0] for record in records)


@simulated_route
def test_new_rows_are_matched_by_their_levels(route):
    table, y = frame()
    ours, theirs = fit_and_predict(route, PLAIN, table, y)
    for region in table["region"].astype(str), table["region"].cat.reorder_categories(list("fedcba")):
        assert_close(ours.predict(table.assign(region=region)), theirs.predict(table))


@main_routes
@pytest.mark.parametrize(
    "form", [lambda table: table, FORMS["csc"], lambda table: problem()[0]], ids=["frame", "csc", "dense"]
)
@pytest.mark.parametrize("options", [{}, {"robust": False}, {"clusters": np.arange(ROWS) % 40}], ids=",".join)
def test_the_covariance_after_the_fit(route, uploads, form, options):
    table, y = frame()
    x, extras = form(table), weights_and_offset()
    extras["sample_weight"] += 0.5  # glum divides by them
    ours, theirs, _ = fit_both(route, PLAIN, x, y, extras, drop_first=True)
    with gl.diagnostics.capture() as records:
        covariance = ours.covariance_matrix(x, y, **extras, **options)
    assert_close(covariance, theirs.covariance_matrix(x, y, **extras, **options))
    assert took(route, records, None) == {"gemv", "xtwx"}
    assert all(record.resident[0] for record in records)
    assert len(uploads()) == 2 * bool(route.ordinals)


FAULTS = {
    "NaN": lambda table: table.assign(x2=table["x2"].mask(table.index == 9)),
    "infinity": lambda table: table.assign(x2=table["x2"].mask(table.index == 9, np.inf)),
    "missing values": lambda table: with_gaps()[0],
    "sparse NaN": lambda table: sparse.csc_matrix(tabmat.from_df(table).toarray() * np.r_[np.nan, np.ones(24)]),
    "no rows": lambda table: table[:0],
    "fewer rows": lambda table: table[1:].copy(),
    "fewer columns": lambda table: table.drop(columns="x3"),
    "unseen level": lambda table: table.assign(region=table["region"].cat.rename_categories({"a": "z"})),
    "text": lambda table: table.assign(note="none"),
}


def outcome(function, *arguments):
    """The tests make warnings errors."""
    try:
        function(*arguments)
    except Exception as error:
        return type(error), str(error)
    return None


@pytest.mark.slow
@simulated_route
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_and_warnings_are_those_of_glum(route, fault):
    table, y = frame()
    bad, models = FAULTS[fault](table), estimators(PLAIN, alpha=0.02)
    ours, theirs = ([outcome(model.fit, bad, y), outcome(model.fit(table, y).predict, bad)] for model in models)
    assert ours == theirs
    assert any(theirs)


@both_kinds
def test_a_design_is_refused(kind):
    table, y = frame()
    model = estimators(kind)[0]
    with pytest.raises(TypeError, match="X is a Design"):
        model.fit(gl.design(table), y)
    with pytest.raises(TypeError, match="X is a Design"):
        model.fit(*problem()).predict(gl.design(table))
