"""Inputs that break other mixture libraries, under default settings."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from threadpoolctl import threadpool_limits

from tests.helpers import (
    FAMILIES,
    FORMS,
    agreement,
    assert_never_falls,
    assert_same_model,
    blobs,
    covariances,
    peak_bytes,
    three_classes,
)
from zmixfw import Mixture, MixtureClassifier, MixtureModel
from zmixfw.constraints import FixedZ
from zmixfw.engine.loop import has_converged
from zmixfw.kernels import DiagonalGaussian, FullGaussian


def cluster(X, n_kernels=2, seed=0, **options):
    return Mixture(n_kernels, random_state=seed, **options).fit(X)


@pytest.mark.parametrize("form", FAMILIES)
@pytest.mark.parametrize(("shift", "dtype"), [(1e9, float), (2e4, np.float32)])
def test_a_shift_changes_no_cluster(form, shift, dtype):
    X = blobs()[0]
    moved = (X + shift).astype(dtype)
    np.testing.assert_array_equal(
        cluster(moved, kernel=form).predict(moved), cluster(X, kernel=form).predict(X)
    )


@pytest.mark.parametrize("gap", [6, 2])
@pytest.mark.parametrize("form", FAMILIES)
def test_units_change_only_the_jacobian(form, gap):
    X, units = blobs(gap)[0], np.array([1e-5, 1e-5 if form == "spherical" else 1e6])
    plain, scaled = cluster(X, kernel=form), cluster(X * units, kernel=form)
    np.testing.assert_allclose(scaled.predict_proba(X * units), plain.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(
        scaled.score_samples(X * units), plain.score_samples(X) - np.log(units).sum(), atol=1e-6
    )


@pytest.mark.parametrize("form", FAMILIES)
def test_a_collinear_column(form):
    X, y = blobs()
    X = np.column_stack([X, 1e6 * X.sum(axis=1)])
    assert agreement(cluster(X, kernel=form).predict(X), y) == 1


def test_more_features_than_rows():
    X = np.random.default_rng(0).normal(size=(60, 100)).astype(np.float32)
    fitted = cluster(X, 3)
    assert np.isfinite(fitted.score_samples(X)).all()
    assert np.linalg.eigvalsh(fitted.model_.params["covariances"]).min() > 0.01


@pytest.mark.parametrize("form", [*FORMS, "factor"])
@pytest.mark.parametrize("gap", [1e6, 1e9])
def test_distant_clusters_keep_their_variances(form, gap):
    X = blobs(gap)[0]
    labelled = MixtureClassifier(2, kernel=form, constraint="shared", random_state=0).fit(
        X, np.arange(400) % 2
    )
    for fitted in (cluster(X, kernel=form), labelled):
        np.testing.assert_allclose(covariances(fitted.model_.params).diagonal(0, 1, 2), 1, atol=0.25)


def test_long_strips():
    y = np.repeat([0, 1], 200)
    X = np.random.default_rng(0).normal(size=(400, 2)) * [30, 1] + np.outer(y, [0, 8])
    assert sum(agreement(cluster(X, seed=seed).predict(X), y) > 0.99 for seed in range(20)) >= 19


def slow_rows(seed=0):
    rng = np.random.default_rng(seed)
    return np.append(rng.normal(0, 1, 1600), rng.normal(2, 1, 400))[:, None]


@pytest.mark.parametrize("trainer", ["em", "squarem"])
@pytest.mark.parametrize("seed", range(6))
def test_convergence_is_near_the_optimum(trainer, seed):
    X = slow_rows(seed)
    fitted = cluster(X, seed=seed, trainer=trainer, max_iter=10_000)

    def loss(free):
        share = 1 / (1 + np.exp(free[4]))
        return -np.log(stats.norm.pdf(X, free[:2], np.exp(free[2:4])) @ [share, 1 - share]).sum()

    params, weights = fitted.model_.params, fitted.model_.weights.ravel()
    free = np.r_[
        params["means"].ravel(), np.log(params["covariances"].ravel()) / 2, np.log(weights[1] / weights[0])
    ]
    assert fitted.converged_
    assert loss(free) - optimize.minimize(loss, free).fun < 0.05


@pytest.mark.parametrize("seed", range(5))
def test_a_tight_cluster_inside_a_broad_one(seed):
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.normal(size=(3000, 2)), rng.normal(1.2, 0.08, size=(100, 2))])
    model = cluster(X, seed=seed).model_
    tight = model.weights.argmin()
    np.testing.assert_allclose(model.params["means"][tight], 1.2, atol=0.04)
    np.testing.assert_allclose(np.sqrt(model.params["covariances"][tight].diagonal()), 0.08, atol=0.04)


@pytest.mark.parametrize("trainer", ["em", "squarem"])
def test_small_units_never_lower_the_objective(trainer):
    assert_never_falls(cluster(slow_rows() * 1e-3, trainer=trainer, tol=0, max_iter=300))


@pytest.mark.parametrize(("d", "count"), [(5, 9), (70, 2), (70, 9)])
@pytest.mark.parametrize("distance", [1, 30, 1e9])
def test_every_route_gives_scipys_densities(d, count, distance):
    rng = np.random.default_rng(0)
    means, roots = distance * rng.normal(size=(count, d)), rng.normal(size=(count, d, 2 * d))
    params = {"means": means, "covariances": roots @ roots.mT / d}
    X = means[np.arange(90) % count] + rng.normal(size=(90, d))
    expected = [stats.multivariate_normal(*own).logpdf(X) for own in zip(*params.values(), strict=True)]
    np.testing.assert_allclose(FullGaussian().log_density(params, X).T, expected, rtol=1e-11)


def test_a_fall_or_a_crawl_is_not_convergence():
    assert not has_converged([-100.0, -99.0, -99.001], 1e-3, 100)
    crawl = list(-(0.9999 ** np.arange(5)))  # gains of 1e-4, with nearly 1 to come
    assert not has_converged(crawl, 1e-4, 100)
    assert has_converged(list(-1e-3 * 0.5 ** np.arange(5)), 1e-4, 100)


@pytest.mark.parametrize("form", FAMILIES)
def test_a_far_query_in_many_dimensions(form):
    X = np.random.default_rng(0).normal(size=(40, 300))
    fitted = MixtureClassifier(kernel=form, n_init=2, random_state=0).fit(X, np.arange(40) % 2)
    queries = np.vstack([X[:2], np.full(300, 1e100), np.full(300, 1e300)])
    for chances in (fitted.predict_proba(queries), np.exp(fitted.predict_log_proba(queries))):
        np.testing.assert_allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("form", FAMILIES)
def test_identical_rows(form):
    X = blobs()[0]
    X[:200] = X[0]
    assert np.isfinite(cluster(X, 3, kernel=form).bic(X))
    assert np.isfinite(cluster(X[:200], 3, kernel=form).bic(X[:200]))


def test_empty_kernels_are_not_counted():
    X = np.repeat([[0.0, 0], [1, 5], [7, 2]], 20, axis=0)
    assert cluster(X, 6, kernel="diagonal").n_parameters_ == 3 * 4 + 2
    start = MixtureModel(
        "diagonal", {"means": [[0, 0], [6, 6], [1e4, 0]], "variances": np.ones((3, 2))}, [0.4, 0.4, 0.2]
    )
    for strength in (None, 0):
        fitted = Mixture(kernel=DiagonalGaussian(prior_strength=strength), init=start).fit(blobs()[0])
        assert fitted.n_parameters_ == 2 * 4 + 1


@pytest.mark.parametrize("constraint", ["adaptive", "separate", "shared"])
@pytest.mark.parametrize("rows", [[[20, t] for t in range(30)], [[20, 20]], [[20, 20], [21, 22]]], ids=len)
def test_a_degenerate_class(rows, constraint):
    X, y = blobs()
    X, y = np.vstack([X, rows]), np.append(y, [2] * len(rows))
    assert MixtureClassifier(constraint=constraint, random_state=0).fit(X, y).score(X, y) == 1


def test_too_few_kernels_for_separate():
    with pytest.raises(ValueError, match="n_kernels to at least 3"):
        MixtureClassifier(2, constraint="separate").fit(*three_classes())


@pytest.mark.parametrize("form", FAMILIES)
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_constant_column_does_not_decide(form, value):
    X, y = (values[150:] for values in blobs(3))
    fitted = MixtureClassifier(2, kernel=form, constraint="separate").fit(
        np.column_stack([X, np.full(250, value)]), y
    )
    usual, odd = (fitted.predict_proba(np.column_stack([X, np.full(250, cell)])) for cell in (value, 1e9))
    np.testing.assert_array_equal(odd, usual)
    if form in ("full", "tied", "diagonal"):
        kernel = fitted.model_.kernel.replace(prior_scale=None, steps=None, constant_columns=())
        without = MixtureClassifier(2, kernel=kernel, constraint="separate").fit(X, y)
        np.testing.assert_allclose(usual, without.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_row_order_does_not_matter(n_rows):
    X, y = three_classes(n_rows)
    order = np.random.default_rng(0).permutation(n_rows)
    first, second = (
        MixtureClassifier(4, random_state=0).fit(X[rows], y[rows]) for rows in (order, slice(None))
    )
    assert_same_model(first.model_, second.model_, 1e-8)


@pytest.mark.parametrize("n_rows", [300, 12_000])
def test_weights_equal_repeats(n_rows):
    X, y = three_classes(n_rows)
    weights = np.random.default_rng(0).integers(4, size=n_rows)
    X[0], weights[0] = 1e200, 0
    weighted = MixtureClassifier(4, random_state=0).fit(X, y, sample_weight=weights)
    repeats = X.repeat(weights, axis=0), y.repeat(weights)
    repeated = MixtureClassifier(4, random_state=0).fit(*repeats)
    assert_same_model(weighted.model_, repeated.model_, 1e-8)
    assert weighted.bic(X, y, weights) == pytest.approx(repeated.bic(*repeats))


@pytest.mark.parametrize("weights", [-np.ones(400), np.zeros(400), np.ones(399), np.full(400, np.nan)])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        Mixture().fit(blobs()[0], sample_weight=weights)


def test_parameter_counts():
    X, y = three_classes(d=4)
    assert cluster(X, 3, kernel="diagonal").n_parameters_ == 26
    assert cluster(X, 3, kernel="diagonal", frozen=["means", "weights"]).n_parameters_ == 12
    assert cluster(X, 3, kernel="tied").n_parameters_ == 12 + 10 + 2
    masked = MixtureClassifier(kernel="spherical", constraint=FixedZ(z=np.eye(3))).fit(X, y)
    assert masked.n_parameters_ == 3 * 5 + 2
    bics = [cluster(X[:, :1], 1, kernel=form).bic(X[:, :1]) for form in FORMS]
    np.testing.assert_allclose(bics, 2 * np.log(300) + 300 * np.log(2 * np.pi * np.e * X[:, 0].var()))


@pytest.mark.parametrize("trainer", ["em", "gem", "squarem", "hard"])
def test_frozen_means(trainer):
    X, y = blobs(30)
    means = np.array([[1.0, 1.0], [31.0, 31.0]]) / 3 * 3.0000001
    start = MixtureModel("diagonal", {"means": means, "variances": np.ones((2, 2))}, [0.5, 0.5])
    options = {"kernel": DiagonalGaussian(prior_strength=0), "trainer": trainer, "tol": 1e-10}
    params = Mixture(init=start, frozen="means", **options).fit(X).model_.params
    np.testing.assert_array_equal(params["means"], means)
    np.testing.assert_allclose(
        params["variances"], [((X[y == k] - means[k]) ** 2).mean(0) for k in (0, 1)], 1e-4
    )


def test_attributes_describe_the_returned_model():
    X = three_classes()[0]
    fitted = cluster(X, 4, kernel=DiagonalGaussian(prior_strength=0), n_init=8)
    assert fitted.history_[0][-1] == pytest.approx(fitted.score(X) * len(X))
    assert fitted.n_iter_ == len(fitted.history_[0]) - 1


def test_a_warm_start_on_new_data_goes_on():
    X = blobs()[0]
    warm = cluster(X, warm_start=True)
    order = warm.model_.params["means"][:, 0].argsort()
    np.testing.assert_allclose(warm.fit(X + 1).model_.params["means"][order], [[1, 1], [7, 7]], atol=0.2)


@pytest.mark.parametrize(
    ("constraint", "trainer"), [("adaptive", "em"), ("shared", "squarem"), ("aprbf", "lambda-averaging")]
)
def test_a_converged_start_stays(constraint, trainer):
    X, y = three_classes()
    options = {"n_kernels": 4, "constraint": constraint, "trainer": trainer}
    model = MixtureClassifier(tol=1e-11, max_iter=10_000, random_state=0, **options).fit(X, y).model_
    again = MixtureClassifier(init=model, random_state=1, **options).fit(X, y)
    assert again.converged_
    assert_same_model(again.model_, model, 1e-4)


@pytest.mark.parametrize("init", ["kmeans", "class-kmeans", "random", "peak"])
def test_seeds(init):
    X = np.random.default_rng(0).random((500, 2))

    def means(seed, threads):
        with threadpool_limits(threads):
            return cluster(X, 7, seed, init=init, n_init=1, max_iter=1, tol=0).model_.params["means"]

    np.testing.assert_array_equal(means(0, 1), means(0, 2))
    assert not np.allclose(means(0, 1), means(1, 1))


def test_samples_are_exact_in_number_and_not_grouped():
    fitted = cluster(blobs()[0], 10)
    assert fitted.sample(7)[0].shape == (7, 2)
    assert (np.diff(fitted.sample(100)[1]) < 0).any()


@pytest.mark.parametrize("method", ["predict", "score_samples"])
def test_prediction_memory_does_not_grow_with_rows_times_kernels(method):
    X = np.random.default_rng(0).normal(size=(1_000_000, 4))
    predict = getattr(cluster(X[:2000], 32, n_init=1, max_iter=1, tol=0), method)
    predict(X[:10_000])
    with threadpool_limits(2):
        assert peak_bytes(lambda: predict(X)) < 8e6 + 16e6  # the output and a workspace; n × M is 256 MB


def test_very_wide_data():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 20_000)) + y[:, None]
    for kernel in ("diagonal", "factor"):
        classifier = MixtureClassifier(kernel=kernel, constraint="separate", max_iter=2, tol=0)
        with threadpool_limits(2):
            assert (
                peak_bytes(lambda c=classifier: c.fit(X, y)) < 15 * X.nbytes
            )  # one d × d matrix is 100 times X
        assert classifier.score(X, y) == 1
    with pytest.raises(ValueError, match=r"20000 × 20000 .* GiB.*diagonal"):
        MixtureClassifier(kernel="full").fit(X, y)


def test_bad_cells_and_columns_are_named():
    X, y = blobs()
    table = pd.DataFrame(X, columns=["a", "b"])
    fitted, infinite = MixtureClassifier(2).fit(table, y), table.assign(b=np.inf)
    for call in (fitted.predict, lambda bad: fitted.fit(bad, y)):
        with pytest.raises(ValueError, match="'b' contains infinity"):
            call(infinite)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(table[["b", "a"]])
    with pytest.raises(ValueError, match="in that order"):
        MixtureClassifier(2).fit(pd.DataFrame(X), y).predict(pd.DataFrame(X)[[1, 0]])
    with pytest.raises(ValueError, match=r"1 features.*expecting 2"):
        MixtureClassifier(2).fit(X, y).predict(X[:, :1])


def test_a_column_that_varies_only_by_rounding_is_constant():
    X, y = blobs()
    X = np.column_stack([X, np.where(np.arange(400) % 4 < 2, 0.3, 0.1 + 0.2)])
    assert agreement(cluster(X).predict(X), y) == 1
    assert MixtureClassifier(random_state=0).fit(X, y).score(X.astype(np.float32), y) == 1
