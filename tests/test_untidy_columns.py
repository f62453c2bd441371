"""Wild cells, discrete columns and unequal widths, under default settings."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

from tests.helpers import FAMILIES, assert_never_falls, assert_same_model, covariances, groups, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, MixtureModel, load, save
from zmixfw.kernels import Contaminated, DiagonalGaussian, FactorAnalyser, FullGaussian, Product, StudentT
from zmixfw.testing import checks

rng_of = np.random.default_rng
IRIS, SPECIES = load_iris(return_X_y=True)
# Each family meets another seed, and through it another size, column and value.
VARIANTS = pytest.mark.parametrize(("seed", "kernel"), list(enumerate(FAMILIES)))


@VARIANTS
@pytest.mark.parametrize("wild", [9999, -70, 1e9])
def test_one_wild_cell(seed, kernel, wild):
    X, y = groups(6 * np.eye(3, 4), [40, 15, 200][seed % 3], seed)
    X[7 * seed, seed % 4] = wild
    fitted = MixtureClassifier(kernel=kernel, n_init=2, random_state=seed).fit(X, y)
    assert fitted.score(*groups(6 * np.eye(3, 4), 300, seed=99)) > 0.97
    assert list(fitted.findings_) == [seed % 4]
    assert fitted.score_samples(X).argmin() == 7 * seed


@pytest.mark.parametrize("seed", range(3))
def test_a_wild_cell_that_the_sample_misses(seed):
    X, y = groups([[0, 0], [6, 0]], 50_000, seed)
    X[rng_of(seed).integers(len(X)), 0] = 1e7
    fitted = Mixture(2, random_state=seed).fit(X)
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_many_wild_rows(seed):
    X, y = groups([[0, 0, 0], [4, 4, 0]], 500, seed)
    spoilt = np.where(
        np.arange(1000)[:, None] % 20, X, rng_of(seed).uniform(-1, 1, X.shape) * 10.0 ** (2 + seed)
    )
    assert adjusted_rand_score(y, Mixture(2, random_state=seed).fit(spoilt).predict(X)) > 0.95


@pytest.mark.parametrize("kernel", ["full", "diagonal", "student-t"])
@pytest.mark.parametrize("constraint", ["adaptive", "separate"])
@pytest.mark.parametrize("row", [0, 77])
def test_one_wild_row(kernel, constraint, row):
    X = np.where(np.arange(150)[:, None] == row, 1e9, IRIS)
    fitted = MixtureClassifier(kernel=kernel, constraint=constraint, random_state=row).fit(X, SPECIES)
    assert fitted.score(IRIS, SPECIES) > 0.95


@pytest.mark.parametrize(
    ("loader", "sentinel", "share"),
    [
        (load_iris, -9999, 0.02),
        (load_iris, 99, 0.2),
        (load_wine, -9999, 0.02),
        (load_breast_cancer, -9999, 0.02),
    ],
)
def test_sentinels_do_little_harm(loader, sentinel, share):
    X, y = loader(return_X_y=True)
    scores = []
    for seed in range(3 if len(y) < 200 else 1):  # in one split of a small table, a row is over 2 points
        train, test, y_train, y_test = train_test_split(X, y, random_state=seed)
        train, holed = with_gaps(train, share), with_gaps(test, share, seed=1)
        expected = MixtureClassifier(random_state=0).fit(train, y_train)
        found = MixtureClassifier(random_state=0).fit(np.nan_to_num(train, nan=sentinel), y_train)
        spikes = {value for finding in found.findings_.values() for value in finding.spikes}
        assert {value for value in spikes if abs(value) > 90} == {sentinel}
        pairs = (
            (found, test),
            (expected, test),
            (found, np.nan_to_num(holed, nan=sentinel)),
            (expected, holed),
        )
        scores.append([fitted.score(rows, y_test) for fitted, rows in pairs])
    found, expected, found_with_codes, expected_with_gaps = np.mean(scores, axis=0)
    assert found > max(expected - 0.03, 0.9)
    assert found_with_codes > expected_with_gaps - 0.05


def test_a_sentinel_that_tells_the_class_is_used():
    X, y = groups([[0, 0], [0, 0]], 200)
    X[(y == 1) & (np.arange(400) % 10 > 0), 1] = 999
    assert MixtureClassifier(2, random_state=0).fit(X, y).score(X, y) > 0.93  # the Bayes rate is 0.95


def test_the_tuned_classifier_takes_sentinels():
    holed = np.nan_to_num(with_gaps(IRIS, 0.1), nan=-9999)
    fitted = MixtureClassifierCV(random_state=0).fit(holed, SPECIES)
    assert fitted.score(IRIS, SPECIES) > 0.95
    assert "point mass at -9999" in str(fitted.findings_[0])


@pytest.mark.parametrize("kernel", [name for name in FAMILIES if name != "tied"])
@pytest.mark.parametrize(
    ("d", "sizes"),
    [(1, [200] * 3), (2, [200] * 3), (8, [200] * 3), (3, [150, 150, 1500]), (3, [500, 500, 100])],
)
def test_each_kernel_keeps_its_own_width(kernel, d, sizes):
    y, deviations = np.arange(3).repeat(sizes), np.array([1, 1, 1000])
    X = np.array([0, 6, 1e4])[y, None] + deviations[y, None] * rng_of(d).normal(size=(len(y), d))
    drawn, kernels = Mixture(3, kernel=kernel, random_state=d).fit(X).sample(20_000)
    np.testing.assert_allclose(
        [drawn[kernels == j].std(axis=0).mean() for j in range(3)], deviations, rtol=0.15
    )


def test_the_prior_does_not_depend_on_the_count():
    few, many = (Mixture(count, n_init=1, max_iter=1, tol=0).fit(IRIS).model_.kernel for count in (1, 12))
    np.testing.assert_array_equal(few.prior_scale, many.prior_scale)


@VARIANTS
@pytest.mark.parametrize(("n_flags", "share"), [(1, 0.5), (2, 0.5), (4, 0.1)])
def test_coin_tosses_do_not_take_the_clusters(seed, kernel, n_flags, share):
    X, y = groups([[0, 0], [4, 4]], 150 + 100 * seed, seed)
    flags = (rng_of(seed + 10).random((n_flags, len(X))) < share) * (1 if kernel == "spherical" else 10**seed)
    X = np.insert(X, seed % 3, flags, axis=1)
    assert adjusted_rand_score(y, Mixture(2, kernel=kernel, random_state=seed).fit_predict(X)) > 0.95


@VARIANTS
def test_a_rare_flag_does_not_overrule_the_other_columns(seed, kernel):
    X, y = groups(5 * np.eye(3, 4), 110, seed)
    X = np.insert(X, seed % 4, (np.arange(330) % 40 == 0) & (y != 1), axis=1)
    fitted = MixtureClassifier(kernel=kernel, n_init=2, random_state=seed).fit(X, y)
    X[:, seed % 4] = 1
    assert fitted.score(X, y) > 0.98


@pytest.mark.parametrize("kernel", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize(("n_rows", "d", "step"), [(200, 1, 1), (3000, 1, 1), (500, 2, 1), (2000, 3, 0.5)])
def test_rounding_makes_no_clusters(kernel, n_rows, d, step):
    for centres in ([[0] * d], [[0] * d, [5] * d]):
        X = (groups(centres, n_rows, seed=d)[0] / step).round() * step * 0.37 + 11
        fitted = Mixture("auto", kernel=kernel, max_kernels=4, random_state=d).fit(X)
        assert fitted.n_kernels_ == len(centres)
        assert fitted.findings_[0].step == pytest.approx(0.37 * step)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_do_not_follow_the_year(seed):
    X, y = groups(5 * np.eye(3, 4), 115, seed)
    X = np.column_stack([X, rng_of(seed).integers(2007, 2009 + seed, len(X))])
    assert adjusted_rand_score(y, Mixture("auto", random_state=seed).fit_predict(X)) > 0.95


@pytest.mark.parametrize("kernel", [*FAMILIES[:5], FactorAnalyser(n_factors=1)], ids=str)
def test_training_averages_the_log_density_over_a_cell(kernel):
    X = with_gaps(groups([[0, 0, 0]], 300)[0] @ np.triu(np.ones((3, 3))), 0.2).round()
    fitted = Mixture(kernel=StudentT(dof=1e6) if kernel == "student-t" else kernel, tol=1e-3).fit(X)
    params = fitted.model_.params
    spread = (params["scales"] if "scales" in params else covariances(params))[0]
    for row, found in zip(X[:20], fitted.fitted_.kernel.log_density(params, X[:20])[:, 0], strict=True):
        seen = ~np.isnan(row)
        own = spread[np.ix_(seen, seen)]
        blur = (1 / params["noise"][0, seen]).sum() if "noise" in params else np.linalg.inv(own).trace()
        expected = stats.multivariate_normal(params["means"][0, seen], own).logpdf(row[seen]) - blur / 20
        assert found == pytest.approx(expected, abs=1e-4)


def zero_inflated(n_rows, share, seed=0):
    rng = rng_of(seed)
    return np.where(rng.random(n_rows) < share, 0, rng.normal(3000, 500, n_rows))


@pytest.mark.parametrize(
    ("kernel", "n_rows", "share"), [("full", 500, 0.6), ("diagonal", 300, 0.9), ("student-t", 800, 0.2)]
)
def test_a_spike_makes_no_clusters(kernel, n_rows, share):
    X = zero_inflated(n_rows, share)[:, None]
    assert Mixture("auto", kernel=kernel, tol=1e-4, random_state=0).fit(X).n_kernels_ <= 2


@pytest.mark.parametrize("n_rows", [1000, 100_000])
def test_a_spike_is_a_point_mass(n_rows):
    x = zero_inflated(n_rows, 0.6)
    fitted, zeros, rest = Mixture().fit(x[:, None]), np.mean(x == 0), x[x != 0]
    assert fitted.findings_[0].spikes == {0: pytest.approx(zeros)}
    expected = [zeros, (1 - zeros) * stats.norm(rest.mean(), rest.std()).pdf(3200)]
    np.testing.assert_allclose(np.exp(fitted.score_samples([[0], [3200]])), expected, rtol=2e-3)
    assert np.mean(fitted.sample(10_000, random_state=0)[0] == 0) == pytest.approx(zeros, abs=0.02)
    assert fitted.impute([[np.nan]]).item() == pytest.approx(x.mean(), rel=2e-3)


@VARIANTS
def test_spikes_do_not_take_the_clusters(seed, kernel):
    X, y = groups([[0, 0], [4, 4]], 200, seed)
    spiky = [zero_inflated(400, 0.3 + 0.1 * seed, seed + more) / 500 for more in range(1 + seed % 3)]
    X = np.column_stack([*spiky, X])
    assert adjusted_rand_score(y, Mixture(2, kernel=kernel, random_state=seed).fit_predict(X)) > 0.95


def test_the_rate_of_a_spike_tells_the_class():
    X, y = (
        np.append(zero_inflated(500, 0.9), zero_inflated(500, 0.1, seed=1))[:, None],
        np.arange(1000) // 500,
    )
    chances = MixtureClassifier(2, constraint="separate").fit(X, y).predict_proba([[0]])
    assert chances[0, 0] == pytest.approx(np.mean(y[X[:, 0] == 0] == 0), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_are_shares(seed):
    weights = np.ones(150) if seed == 0 else rng_of(seed).uniform(0.2, 1, 150)
    rows, shares = weights / weights.mean(), weights / weights.sum() * 100**seed
    for estimator in (Mixture("auto", random_state=seed), MixtureClassifier(random_state=seed)):
        expected = estimator.fit(IRIS, SPECIES, None if seed == 0 else rows).model_
        bic = estimator.bic(IRIS, SPECIES, rows)
        assert_same_model(estimator.fit(IRIS, SPECIES, shares).model_, expected, 1e-7)
        assert estimator.bic(IRIS, SPECIES, shares) == pytest.approx(bic)


@pytest.mark.parametrize("kernel", [*FAMILIES, FactorAnalyser(isotropic=True)], ids=str)
def test_constant_columns_move_no_probability(kernel):
    X, y = groups([[0, 0, 0], [2, 2, 0]], 100)
    wide = np.insert(X, [0, 0, 1, 3, 3], [7, 0, -1e6, 0.1, 1], axis=1)
    for estimator in (MixtureClassifier, lambda **options: Mixture(2, **options)):
        plain, padded = (
            estimator(kernel=kernel, n_init=2, tol=1e-4, random_state=0).fit(own, y) for own in (X, wide)
        )
        np.testing.assert_allclose(padded.predict_proba(wide), plain.predict_proba(X), atol=1e-6)
        assert padded.n_parameters_ == plain.n_parameters_


def untidy(n_rows=300, seed=0):
    """A spike, a sentinel, a wild cell, a flag, whole numbers and gaps."""
    X, y = groups(3 * np.eye(3, 4), n_rows // 3, seed)
    rng = rng_of(seed)
    X[:, 0], X[:, 3] = X[:, 0].round(), rng.random(n_rows) < 0.3
    X[rng.random(n_rows) < 0.2 + 0.2 * y, 1], X[::30, 2] = 0, -9999
    X = with_gaps(X, 0.05)
    X[5, 0] = 1e6
    return X, y


def variant(name, seed):
    """Rows, and the clusters that a person would see in them."""
    rng, (X, y) = rng_of(seed), groups([[20, 20], [26, 20]], 200, seed)
    match name:
        case "a price of 99":
            return np.column_stack([np.where(y, 99, rng.normal(30, 8, 400).round()), X[:, 1]]), y
        case "those who spent nothing":
            return np.where(y, rng.normal(3000, 500, 400), 0)[:, None], y
        case "slips of units":
            X[:: 50 - 10 * seed, 0] *= 10
        case "two codes":
            X[::31, 0], X[5::29, 0] = -9999, -8888
        case "uneven levels":
            X = np.column_stack([X, rng.choice([[2007, 2008, 2015], [0, 1, 10], [0, 5, 50, 100]][seed], 400)])
        case "a small wide cluster":
            X, y = groups([[0] * 8, [6] * 8, [0] * 8], [300, 300, 10 + 10 * seed], seed)
            X[y == 2] = 30 * X[y == 2] + 100
        case "four far rows":
            X, y = groups([[0, 0], [6, 0], [40, 40]], [100, 100, 4], seed)
        case "a slip between clusters":
            X, y = groups([[0, 0], [6, 0], [1000, 0]], 100, seed)
            X[3, 0] = [400, -70, 1500][seed]
    return X, y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "name",
    [
        "a price of 99",
        "those who spent nothing",
        "slips of units",
        "two codes",
        "uneven levels",
        "a small wide cluster",
        "four far rows",
        "a slip between clusters",
    ],
)
def test_what_is_a_cluster_and_what_is_a_fault(name, seed):
    X, y = variant(name, seed)
    found = Mixture(y.max() + 1, random_state=seed).fit_predict(X)
    assert adjusted_rand_score(y, found) > (
        0.85 if name in ("slips of units", "two codes") else 0.95
    )  # they lose a column


def test_a_heavy_row_is_no_spike():
    X = groups([[0, 0], [5, 5]], 100)[0]
    assert not Mixture(2).fit(X, sample_weight=np.where(np.arange(200) == 3, 100, 1)).findings_


def test_a_tail_that_belongs_to_one_class_tells_it():
    rng, y = rng_of(0), np.arange(2000) % 3 // 2
    X = rng.normal(size=(2000, 3))
    X[:, 0] = np.where((y == 1) & (rng.random(2000) < 0.2), rng.lognormal(6, 1.5, 2000), X[:, 0])
    fitted = MixtureClassifier(4, n_init=2, random_state=0).fit(X, y)
    assert fitted.predict([[value, 0, 0] for value in (100, 5000, 20_000)]).all()


def test_a_wild_cell_in_a_small_class():
    X, y = groups(6 * np.eye(3, 4), [100, 100, 6])
    X[-1, 2] = 9999
    assert MixtureClassifier(3, random_state=0).fit(X, y).score(*groups(6 * np.eye(3, 4), 200, 1)) > 0.97


def test_a_model_says_what_it_found():
    X, y = untidy()
    found = MixtureClassifier(3, n_init=1).fit(pd.DataFrame(X, columns=list("abcd")), y).findings_
    assert (found["a"].step, found["d"].step, list(found["b"].spikes)) == (1, 1, [0])
    assert found["a"].fences[0] == -np.inf < np.sort(X[X[:, 0] < 1e6, 0])[-1] < found["a"].fences[1] < 1e6
    assert found["c"].spikes == {-9999: pytest.approx((X[:, 2] == -9999).sum() / np.isfinite(X[:, 2]).sum())}
    assert not MixtureClassifier(3, kernel=FullGaussian(prior_strength=0), n_init=1).fit(X, y).findings_


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.expon(), stats.uniform(), stats.t(8)], ids=lambda law: law.dist.name
)
@pytest.mark.parametrize("n_rows", [100, 20_000])
def test_plain_measurements_have_no_findings(law, n_rows):
    assert not Mixture(max_iter=1, tol=0).fit(law.rvs((n_rows, 5), random_state=0)).findings_


@pytest.mark.parametrize("kernel", [*FAMILIES, Product(parts=[("diagonal", [1, 3])])], ids=str)
@pytest.mark.parametrize(
    ("constraint", "trainer"),
    [
        ("adaptive", "squarem"),
        ("separate", "hard"),
        ("bayesian", "gem"),
        ("shared", "split"),
        ("aprbf", "lambda-averaging"),
    ],
)
def test_untidy_columns_with_every_part(kernel, constraint, trainer):
    X, y = untidy(150)
    options = {
        "constraint": constraint,
        "trainer": trainer,
        "n_init": 1,
        "max_iter": 4,
        "tol": 0,
        "random_state": 0,
    }
    fitted = MixtureClassifier(3, kernel=kernel, **options).fit(X, y)
    assert_never_falls(fitted)
    assert fitted.score(X, y) > 0.8


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_untidy_columns_in_any_order_form_and_place(n_rows, tmp_path):
    X, y = untidy(n_rows)
    weights, order = rng_of(0).integers(1, 4, n_rows), rng_of(0).permutation(n_rows)
    classifier = MixtureClassifier(4, n_init=2, max_iter=3, tol=0, random_state=0)
    expected = classifier.fit(X, y, weights).model_
    for data in (
        (X[order], y[order], weights[order]),
        (X.repeat(weights, axis=0), y.repeat(weights)),
        (da.from_array(X, (n_rows // 3 + 7, -1)), y, weights),
    ):
        assert_same_model(classifier.fit(*data).model_, expected, 1e-7)
    save(classifier, tmp_path / "model")
    assert load(tmp_path / "model").findings_ == classifier.findings_
    np.testing.assert_array_equal(load(tmp_path / "model").score_samples(X), classifier.score_samples(X))


def test_a_start_need_not_know_the_spikes():
    X = zero_inflated(500, 0.5)[:, None]
    start = MixtureModel("full", {"means": [[2000]], "covariances": [[[1e6]]]}, [1])
    fitted = Mixture(init=start, warm_start=True).fit(X)
    assert fitted.model_.params["means"].item() == pytest.approx(X[X > 0].mean(), rel=1e-3)
    assert sorted(fitted.fit(X[X > 0, None]).model_.params) == ["covariances", "means"]


def untidy_cluster(rng, n_rows):
    X = (rng.normal(size=(n_rows, 3)) @ np.triu(np.ones((3, 3))) + 3 * rng.normal(size=3)) * 10 ** rng.choice(
        [0, 0, 2]
    )
    X[:, 0] = X[:, 0].round()
    X[rng.random(n_rows) < 0.3, 1], X[rng.random(n_rows) < 0.05, 2] = 0, -99_999
    return X


@pytest.mark.parametrize(
    "check",
    [
        check
        for family in (
            FullGaussian(),
            DiagonalGaussian(),
            StudentT(),
            FactorAnalyser(n_factors=1),
            Contaminated(rest="tied"),
        )
        for check in checks(family, data=untidy_cluster, max_examples=3)
    ],
    ids=repr,
)
def test_the_kit_on_untidy_columns(check):
    check()


@pytest.mark.parametrize("n_rows", [1000, 20_000])
@pytest.mark.parametrize("sigma", [1, 2, 3])
def test_the_tail_of_a_skewed_column_is_not_wild(sigma, n_rows):
    X = rng_of(sigma).lognormal(0, sigma, (n_rows, 20))
    found = Mixture(kernel="diagonal").fit(X).findings_
    assert sum(finding.wild for finding in found.values()) * n_rows <= 6  # of at least 20,000 cells
    X[7, 0] = 1e4 * X.max()
    assert Mixture(kernel="diagonal").fit(X).findings_[0].wild
