"""Missing cells, unlabelled rows, outliers and mixed columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.naive_bayes import CategoricalNB

from tests.helpers import (
    FORMS,
    Logistic,
    assert_same_model,
    blobs,
    covariances,
    gaussian_log_densities,
    mixed_table,
    three_classes,
    with_gaps,
)
from zmixfw import Mixture, MixtureClassifier
from zmixfw.constraints import APRBF
from zmixfw.kernels import Categorical, FactorAnalyser, FullGaussian, Product, StudentT
from zmixfw.testing import check_kernel


def correlated(n_rows=300):
    y = (np.arange(n_rows) % 3 == 0).astype(int)
    X = np.random.default_rng(0).multivariate_normal(np.zeros(4), 0.9 + 0.1 * np.eye(4), n_rows)
    return X + np.outer(y, [2, 0, 1, 0]), y


@pytest.mark.parametrize("form", [*FORMS, "factor", "student-t"])
def test_marginals_and_expectations_match_scipy(form):
    X, y = correlated()
    X = with_gaps(X, 0.3)
    X[0] = np.nan
    fitted = MixtureClassifier(3, kernel=form, n_init=2, tol=1e-3, random_state=0).fit(X, y)
    model, params = fitted.model_, fitted.model_.params
    spreads = params["scales"] if form == "student-t" else covariances(params)
    np.testing.assert_allclose(fitted.predict_proba(X[:1]), [[2 / 3, 1 / 3]])
    assert fitted.score_samples(X[:1]) == pytest.approx(0, abs=1e-9)
    results = fitted.score_samples(X), fitted.impute(X), fitted.impute(X, y)
    for row, label, score, filled, informed in list(zip(X, y, *results, strict=True))[1:40]:
        seen, densities, guesses = ~np.isnan(row), [], []
        for j, (mean, spread) in enumerate(zip(params["means"], spreads, strict=True)):
            own = mean[seen], spread[np.ix_(seen, seen)]
            law = (
                stats.multivariate_t(*own, params["dof"][j])
                if form == "student-t"
                else stats.multivariate_normal(*own)
            )
            densities.append(law.pdf(row[seen]))
            guesses.append(mean + spread[:, seen] @ np.linalg.solve(own[1], row[seen] - own[0]))
        joint = densities * (model.weights @ model.class_prior)
        assert score == pytest.approx(np.log(joint.sum()))
        np.testing.assert_allclose(filled, np.average(guesses, 0, joint))
        np.testing.assert_allclose(informed, np.average(guesses, 0, densities * model.weights[:, label]))
        np.testing.assert_array_equal(filled[seen], row[seen])


def test_em_with_gaps_reaches_the_closed_form():
    # Anderson (1957): when only one column has gaps, regress it on the others.
    X = correlated()[0][:, :2]
    X[X[:, 0] > 1, 1] = np.nan
    whole = X[~np.isnan(X[:, 1])]
    slope, intercept = np.polyfit(*whole.T, 1)
    params = Mixture(kernel=FullGaussian(prior_strength=0), tol=1e-12).fit(X).model_.params
    assert params["means"][0, 1] == pytest.approx(intercept + slope * X[:, 0].mean(), abs=1e-5)
    assert params["covariances"][0, 0, 1] == pytest.approx(slope * X[:, 0].var(), abs=1e-5)


def test_gaps_that_cannot_be_taken_are_named():
    table = pd.DataFrame(blobs()[0], columns=["a", "b"])
    holed = table.assign(b=table["b"].where(table.index > 0))
    with pytest.raises(ValueError, match="'b' has no values"):
        Mixture().fit(table.assign(b=np.nan))
    for call in (Mixture(kernel=Logistic()).fit, Mixture(kernel=Logistic()).fit(table).predict):
        with pytest.raises(ValueError, match=r"'b' has missing cells.*Logistic"):
            call(holed)


@pytest.mark.parametrize(
    ("names", "marker"), [([0, 1], -1), ([0, 1], np.nan), (["a", "b"], -1), (["a", "b"], "?")]
)
def test_unlabelled_rows_shape_the_kernels(names, marker):
    X, y = blobs()
    labels = [names[label] if i % 100 == 0 else marker for i, label in enumerate(y)]
    fitted = MixtureClassifier(unlabeled=marker, random_state=0).fit(X, labels)
    assert fitted.classes_.tolist() == names
    np.testing.assert_allclose(
        np.sort(fitted.model_.params["means"], 0), [X[:200].mean(0), X[200:].mean(0)], atol=1e-3
    )
    assert fitted.score(X, labels) == 1


def test_r_does_not_apply_to_unlabelled_rows():
    X, y = three_classes()
    options = {"kernel": FullGaussian(prior_strength=0), "constraint": APRBF(lam=0.3), "unlabeled": -1}
    fitted = MixtureClassifier(4, random_state=0, **options).fit(X, np.where(np.arange(300) < 150, y, -1))
    model = fitted.model_
    mix = np.vstack(
        [(fitted.r_ * model.weights).T[y[:150]], np.tile(model.weights @ model.class_prior, (150, 1))]
    )
    expected = special.logsumexp(gaussian_log_densities(model.params, X), b=mix, axis=1).sum()
    assert fitted.history_[0][-1] == pytest.approx(expected)


def test_student_t_matches_scipys_estimate():
    x = stats.t(3, 5, 2).rvs(20_000, random_state=0)
    params = Mixture(kernel=StudentT(prior_strength=0), tol=1e-9).fit(x[:, None]).model_.params
    found = params["dof"].item(), params["means"].item(), np.sqrt(params["scales"].item())
    np.testing.assert_allclose(found, stats.t.fit(x), rtol=2e-3)


def test_student_t_ignores_gross_outliers():
    X = blobs()[0]
    X[::25] = np.random.default_rng(0).uniform(-1e4, 1e4, (16, 2))
    means = Mixture(2, kernel="student-t", random_state=0).fit(X).model_.params["means"]
    np.testing.assert_allclose(np.sort(means, axis=0), [[0, 0], [6, 6]], atol=0.3)


@pytest.mark.parametrize(
    ("isotropic", "peer"), [(False, FactorAnalysis(1, tol=1e-9, svd_method="lapack")), (True, PCA(1))]
)
def test_factor_analysers_match_scikit_learn(isotropic, peer):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 1)) * [1, 2, 3, 1, 1] + rng.normal(size=(5000, 5)) * [1, 2, 1, 3, 1]
    fitted = Mixture(
        kernel=FactorAnalyser(n_factors=1, isotropic=isotropic, prior_strength=0), tol=1e-10
    ).fit(X)
    np.testing.assert_allclose(covariances(fitted.model_.params)[0], peer.fit(X).get_covariance(), rtol=2e-3)


def test_separate_categorical_kernels_are_naive_bayes():
    X, y = three_classes()
    codes = np.digitize(X, np.quantile(X, [0.4, 0.6], axis=None)) * 1.0
    codes[:3] = np.arange(3)[:, None]
    fitted = MixtureClassifier(3, kernel=Categorical(prior_strength=3), constraint="separate").fit(codes, y)
    np.testing.assert_allclose(
        fitted.predict_proba(codes), CategoricalNB(alpha=1).fit(codes, y).predict_proba(codes)
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_columns_are_categorical_by_default(dtype):
    table, y = mixed_table()
    fitted = MixtureClassifier(3, random_state=0).fit(table.astype({"colour": dtype}), y)
    assert fitted.model_.params["probabilities"].shape == (3, 3 + 2)
    assert_same_model(fitted.model_, MixtureClassifier(3, random_state=0).fit(table, y).model_, 0)
    unseen, absent = (fitted.predict_proba(table.assign(colour=cell)) for cell in ("violet", np.nan))
    np.testing.assert_array_equal(unseen, absent)


def test_frames_come_back_from_impute_and_sample():
    table, y = mixed_table()
    fitted = MixtureClassifier(3, random_state=0).fit(table, y)
    filled = fitted.impute(table, y)
    assert not filled.isna().any(axis=None)
    assert ((filled == table) | table.isna()).all(axis=None)
    assert set(filled["colour"][table["colour"].isna() & (y == "cat")]) == {"red"}
    drawn = fitted.sample(500, label="dog")[0]
    assert (list(drawn), drawn["colour"].mode().item(), drawn["tame"].dtype) == (list(table), "green", bool)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020", periods=1200), "holds datetime"),
        ([1.5, "n/a"] * 600, "holds float and str"),
        ([f"id{i}" for i in range(1200)], "has more than 1000 distinct"),
    ],
)
def test_a_column_that_cannot_be_modelled_is_named(column, message):
    with pytest.raises(ValueError, match=f"'odd' {message}"):
        Mixture().fit(pd.DataFrame({"x": np.arange(1200.0), "odd": column}))


@pytest.mark.parametrize("change", [{"x": "high"}, {"colour": 1}])
def test_a_column_that_changes_its_kind_is_named(change):
    table, _ = mixed_table()
    with pytest.raises(ValueError, match=f"'{next(iter(change))}' held"):
        Mixture().fit(table).predict(table.assign(**change))


def test_a_product_takes_plugins_by_column_name():
    table, _ = mixed_table()
    fitted = Mixture(kernel=Product(parts=[(Logistic(), ["y"])], rest="diagonal"), tol=1e-9).fit(table)
    params = fitted.model_.params
    np.testing.assert_allclose(
        [params["centres"].item(), params["scales"].item()], stats.logistic.fit(table["y"]), atol=1e-3
    )
    assert params["means"].item() == pytest.approx(table["x"].mean(), abs=1e-4)
    check_kernel(Product(parts=[(Logistic(), [0])]), n_features=2, max_examples=2)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([("full", ["z"])], "column 'z'"),
        ([("full", ["x"]), ("diagonal", [0])], "'x' is in more than one"),
        ([("full", ["colour"])], "'colour' holds categories"),
        ([("full", "x")], "parts must list"),
    ],
)
def test_a_bad_product_is_explained(parts, message):
    with pytest.raises(ValueError, match=message):
        Mixture(kernel=Product(parts=parts)).fit(mixed_table()[0])


@pytest.mark.parametrize(
    ("labels", "marker", "classes"),
    [
        (["a", "b", np.nan], np.nan, ["a", "b"]),
        (pd.Series(["a", "b", "-1"]), -1, ["a", "b"]),
        (np.array([0, 1, -1]), "-1", [0, 1]),
        ([0, 1, "?"], "?", [0, 1]),
        (pd.Series([2**60, 2**60 + 1, None], dtype="Int64"), pd.NA, [2**60, 2**60 + 1]),
    ],
)
def test_a_marker_is_never_a_class(labels, marker, classes):
    assert MixtureClassifier(unlabeled=marker).fit([[0], [5], [1]], labels).classes_.tolist() == classes


def test_masked_cells_are_missing():
    X = np.ma.masked_equal([[1], [3], [9999]], 9999)
    assert Mixture().fit(X).model_.params["means"].item() == pytest.approx(2)


def test_impute_keeps_the_columns_types():
    x = np.arange(40.0)
    table = pd.DataFrame(
        {"x": x.astype(np.float32), "band": pd.cut(x, 2), "flag": pd.array(x > 9, "boolean")}
    )
    table = table.mask(np.arange(120).reshape(40, 3) % 7 == 0)
    filled = Mixture(2, random_state=0).fit(table).impute(table)
    assert filled.dtypes.equals(table.dtypes)
    assert not filled.isna().any(axis=None)


def test_impute_ignores_a_column_that_was_constant():
    X, y = blobs()
    fitted = MixtureClassifier(2, kernel="student-t", random_state=0).fit(
        np.column_stack([X, np.ones(400)]), y
    )
    usual, odd = fitted.impute([[np.nan, 0, 1], [np.nan, 0, 1000]])
    assert (odd[0], odd[2]) == (usual[0], 1000)
