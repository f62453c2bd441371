"""What a column may hold, under default settings. Most tests pair a case with its opposite."""

import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris, load_wine
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import adjusted_rand_score, recall_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from tests.helpers import Logistic, gaussian_log_densities, groups, public, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, MixtureImputer, load, save
from zmixfw.diagnostics import bootstrap
from zmixfw.kernels import FullGaussian, Support

rng_of = np.random.default_rng
SEEDS = pytest.mark.parametrize("seed", range(3))


def auto(X, seed=0):
    return Mixture("auto", random_state=seed).fit(X)


@pytest.mark.parametrize("count", [2, "auto"])
@pytest.mark.parametrize(
    ("n_rows", "n_far"), [(1000, 20), (1000, 50), (1000, 80), (1000, 81), (20_000, 1500)]
)
def test_a_far_group_is_a_cluster_at_any_size(n_rows, n_far, count):
    rng, y = rng_of(n_far), np.arange(n_rows) < n_far
    X = rng.normal(size=(n_rows, 3))
    X[y, n_far % 3] = rng.normal(100, 10, n_far)
    fitted = Mixture(count, random_state=0).fit(X)
    assert adjusted_rand_score(y, fitted.predict(X)) == 1
    np.testing.assert_allclose(fitted.sample(40_000)[0].mean(axis=0), X.mean(axis=0), atol=0.4)
    assert not fitted.findings_


@SEEDS
@pytest.mark.parametrize("count", [3, "auto"])
def test_typos_are_no_cluster(seed, count):
    X, y = groups(10 + 6 * np.eye(3, 5), 100 * (1 + seed), seed)
    spoilt = np.where(rng_of(seed).random(X.shape) < 0.01, 100 * X, X)
    assert adjusted_rand_score(y, Mixture(count, random_state=seed).fit(spoilt).predict(X)) > 0.95


@SEEDS
def test_typos_in_training_and_in_new_rows_do_little_harm(seed):
    X, y = load_wine(return_X_y=True)
    X = np.where(rng_of(seed).random(X.shape) < 0.01, 100 * X, X)
    assert MixtureClassifier(random_state=seed).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


def sensors(n_rows, seed):
    rng = rng_of(seed)
    X, y = rng.normal(size=(n_rows, 10)), rng.random(n_rows) < 0.02
    X[y, rng.integers(10, size=y.sum())] = rng.choice([-1, 1], y.sum()) * rng.uniform(15, 60, y.sum())
    return X, y


@pytest.mark.parametrize(
    "classifier", [MixtureClassifier(), MixtureClassifier(2), MixtureClassifierCV()], ids=str
)
@pytest.mark.parametrize("n_rows", [2000, 6000])
def test_a_spike_in_any_sensor_is_a_failure(classifier, n_rows):
    X, y = sensors(20_000, 1)
    found = classifier.set_params(random_state=0).fit(*sensors(n_rows, 0)).predict(X)
    assert recall_score(y, found) > 0.9
    assert found[~y].mean() < 0.005


@SEEDS
@pytest.mark.parametrize("fraud", [0.5, 0.025], ids=["half are fraud", "they say nothing"])
def test_large_amounts_have_their_own_rate(seed, fraud):
    rng = rng_of(seed)
    X, is_large = rng.normal(size=(8000, 4)) + 5 * np.eye(4)[0], rng.random(8000) < 0.01
    X[is_large, 0] = rng.uniform(20, 200, is_large.sum())
    y = rng.random(8000) < np.where(is_large, fraud, 0.025)
    found = MixtureClassifier(random_state=seed).fit(X, y).predict_proba(X[is_large])[:, 1].mean()
    assert found > 0.3 if fraud == 0.5 else found < 0.08


@SEEDS
def test_a_high_reading_stays_an_alarm_and_is_warned_of(seed):
    rng, y = rng_of(seed), np.arange(1000) % 10 == 0
    table = pd.DataFrame({"heat": rng.normal(np.where(y, 100, 45), 9), "other": rng.normal(size=1000)})
    fitted = MixtureClassifier(random_state=seed).fit(table, y)
    with pytest.warns(UserWarning, match="'heat' has a value far outside"):
        found = fitted.predict_proba(pd.DataFrame({"heat": np.arange(110, 1500, 0.05), "other": 0.0}))[:, 1]
    assert abs(np.diff(found)).max() < 0.02
    assert found[:800].min() > 0.9
    with warnings.catch_warnings(action="error"):
        fitted.predict(table)


def test_a_large_balance_stays_a_default():
    table = public("ISLR/Default")
    fitted = MixtureClassifier(random_state=0).fit(table.drop(columns="default"), table["default"])
    rows = pd.DataFrame({"student": "No", "balance": [8000, 9999, 30_000], "income": 40_000})
    with pytest.warns(UserWarning, match="'balance'"):
        assert fitted.predict_proba(rows)[:, 1].min() > 0.9


@pytest.mark.parametrize("prices", [[9, 19, 29, 99], [1999, 2999, 4999, 9999], [-9999, 5, 6, 7, 8]])
def test_only_a_declared_value_is_filled(prices):
    rng = rng_of(0)
    table = pd.DataFrame({"price": rng.choice(prices, 800), "x": rng.normal(size=800)})
    assert MixtureImputer(random_state=0).fit_transform(table).equals(table)
    code = max(prices, key=abs)
    filled = MixtureImputer(missing_values={"price": code}, random_state=0).fit_transform(table)
    is_code, others = table["price"] == code, table["price"][table["price"] != code]
    assert filled["price"][is_code].between(others.min(), others.max()).all()
    assert (filled == table)[~is_code].all(axis=None)


@pytest.mark.parametrize("estimator", [Mixture(2), MixtureClassifier(), MixtureClassifierCV()], ids=str)
@pytest.mark.parametrize("declared", [[-9999, "?"], {"x": -9999, 2: ["?", "n/a"]}], ids=["a list", "a dict"])
def test_declared_values_are_missing_cells(estimator, declared, tmp_path):
    X, y = groups([[0, 0], [3, 3]], 80)
    holed = pd.DataFrame({"x": with_gaps(X[:, 0], 0.1), "y": X[:, 1], "word": ["a", "b", None, "b"] * 40})
    coded = holed.fillna({"x": -9999, "word": "?"})
    expected = estimator.set_params(random_state=0, missing_values=None).fit(holed, y).predict_proba(holed)
    save(estimator.set_params(missing_values=declared).fit(coded, y), tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(coded), expected)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"missing_values": {"z": 1}}, "column 'z'"),
        ({"missing_values": object()}, "numbers or text"),
        ({"preprocess": "no"}, "True or False"),
    ],
)
def test_bad_options_are_named(option, message):
    with pytest.raises(ValueError, match=message):
        Mixture(**option).fit([[0.0], [1.0]])


@SEEDS
def test_a_point_mass_survives_rounding_error(seed):
    rng, y = rng_of(seed), np.arange(2000) % 2
    X = np.column_stack(
        [np.where(rng.random(2000) < 0.15 + 0.7 * y, 0, rng.normal(1, 3, 2000)), rng.normal(size=2000)]
    )
    scaler = StandardScaler().fit(X.astype(np.float32))
    fitted = MixtureClassifier(random_state=0).fit(scaler.transform(X.astype(np.float32)), y)
    assert fitted.score(scaler.transform(X), y) > 0.82  # the Bayes rate is 0.85
    assert MixtureClassifier(random_state=0).fit(X, y).score(X + 1e-12, y) > 0.82
    noisy = X + 1e-12 * (rng.random(X.shape) < 0.5)
    assert MixtureClassifier(random_state=0).fit(noisy, y).score(X, y) > 0.82


@pytest.mark.parametrize("seed", range(6))
def test_small_returns_shown_as_zero_are_like_their_neighbours(seed):
    rng = rng_of(seed)
    returns = rng.normal(size=8000) * np.where(rng.random(8000) < 0.1, 4, 1.3)
    X = np.where(abs(returns) < 0.045, 0, returns.round(2) if seed % 2 else returns)[:, None]
    fitted = Mixture(2, random_state=seed).fit(X)
    found = fitted.predict_proba([[-0.05], [0], [0.05]])[:, fitted.model_.params["covariances"].argmax()]
    np.testing.assert_allclose(found, 0.1 / 4 / (0.1 / 4 + 0.9 / 1.3), atol=0.02)


@SEEDS
@pytest.mark.parametrize("means", [[20], [8, 60]])
@pytest.mark.parametrize("d", [1, 2])
def test_uneven_steps_make_no_clusters(means, seed, d):
    y = np.arange(600 * (1 + seed)) % len(means)
    X = np.log1p(rng_of(seed).poisson(np.array(means)[y, None], (len(y), d)))
    fitted = auto(X, seed)
    assert fitted.n_kernels_ == len(means)
    assert np.isin(fitted.sample(500)[0], X).mean() > 0.98


@pytest.mark.parametrize("seed", range(2))
def test_no_cluster_is_one_bracket(seed):
    table = public("carData/Chile")
    assert table["income"].groupby(auto(table, seed).predict(table)).nunique().min() > 1


@SEEDS
@pytest.mark.parametrize("floor", [-1, -0.5, 0])
def test_a_detection_limit_makes_no_cluster(floor, seed):
    rng, y = rng_of(seed), np.arange(1000) % 2
    X = rng.multivariate_normal(np.zeros(3), 0.4 * np.eye(3) + 0.6, 1000) + 4 * y[:, None]
    fitted = auto(X := X.clip(floor) * (-1) ** seed, seed)
    assert fitted.n_kernels_ == 2
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.9
    at_limit = floor * (-1) ** seed
    assert np.mean(fitted.sample(20_000)[0] == at_limit) == pytest.approx(np.mean(at_limit == X), abs=0.03)


@SEEDS
def test_counts_heaped_at_zero_are_not_censored(seed):
    rng, (X, y) = rng_of(seed), groups([[0, 0], [5, 5]], 400, seed)
    X = np.column_stack([X, rng.poisson(12, 800) * (rng.random(800) < 0.5)])
    assert adjusted_rand_score(y, auto(X, seed).predict(X)) > 0.95


@pytest.mark.parametrize("share", [0.03, 0.1])
@pytest.mark.parametrize(("d", "reach"), [(2, 30), (4, 10), (6, 8)])
def test_scattered_training_rows_are_atypical(d, reach, share):
    X, y = groups([[-3] * d, [3] * d], 400, d)
    scattered = rng_of(d).uniform(-reach, reach, (int(800 * share), d))
    fitted = auto(np.vstack([X, scattered]))
    assert np.mean(fitted.typicality(scattered) < 0.01) > 0.85
    assert np.mean(fitted.typicality(X) < 0.01) < 0.03
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.95


@SEEDS
def test_a_lone_row_between_far_groups_is_atypical(seed):
    X = np.vstack([groups([[0, 0], [100, 100]], 200, seed)[0], [50, 50]])
    assert auto(X, seed).typicality([[50, 50], [50.001, 50]]).max() < 0.01


@pytest.mark.parametrize("kernel", [None, "diagonal", "student-t", "factor", "transformed"])
@pytest.mark.parametrize("name", ["flag", "rare flag", "small counts", "counts", "zero-inflated", "heaped"])
def test_probabilities_of_whole_numbers_sum_to_one(name, kernel):
    rng = rng_of(0)
    cells = {
        "flag": rng.random(900) < 0.5,
        "rare flag": rng.random(900) < 0.02,
        "small counts": rng.poisson(0.8, 900),
        "counts": rng.poisson(np.repeat([4, 30], 450)),
        "zero-inflated": rng.poisson(9, 900) * (rng.random(900) < 0.5),
        "heaped": np.where(rng.random(900) < 0.5, 40, rng.normal(38, 6, 900).round()),
    }[name]
    fitted = Mixture(2, kernel=kernel, tol=1e-4, random_state=0).fit(
        np.column_stack([cells, rng.normal(size=900)])
    )
    values = np.arange(2.0) if "flag" in name else np.arange(-20.0, 90)
    with warnings.catch_warnings(action="ignore"):
        found = np.exp(fitted.score_samples(np.column_stack([values, np.nan * values])))
    assert found.sum() == pytest.approx(
        1, abs=0.03 if kernel == "student-t" else 0.01
    )  # its margins are not normal
    drawn = fitted.sample(20_000)[0][:, 0]
    np.testing.assert_allclose((drawn == values[:, None]).mean(axis=1), found, atol=0.025)


def test_bic_has_no_training_penalty():
    X = load_iris().data
    fitted = Mixture(3, random_state=0).fit(X)
    densities = gaussian_log_densities(fitted.model_.params, X)
    likelihood = special.logsumexp(densities, b=fitted.model_.weights.T, axis=1).sum()
    assert fitted.bic(X) == pytest.approx(44 * np.log(150) - 2 * likelihood, abs=0.5)


@pytest.mark.parametrize("estimator", [Mixture(2), Mixture(2, kernel="full"), MixtureClassifier()], ids=str)
@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_draws_are_valid(estimator, drop_first):
    X, y = groups([[0], [4]], 300)
    dummies = pd.get_dummies(
        rng_of(0).choice([*"abcd"], 600, p=[0.4, 0.3, 0.2, 0.1]), drop_first=drop_first, dtype=float
    )
    drawn = estimator.set_params(random_state=0).fit(dummies.assign(x=X), y).sample(4000)[0].drop(columns="x")
    assert drawn.isin([0, 1]).all(axis=None)
    assert drawn.sum(axis=1).isin([1, 0] if drop_first else [1]).mean() > 0.99
    np.testing.assert_allclose(drawn.mean(), dummies.mean(), atol=0.06)


@SEEDS
def test_a_product_keeps_its_price(seed):
    rng, prices = rng_of(seed), dict(zip("abcde", [4.99, 9.99, 12.5, 20, 49], strict=True))
    table = pd.DataFrame({"product": rng.choice(list(prices), 1000), "x": rng.normal(size=1000)})
    drawn = auto(table.assign(price=table["product"].map(prices)), seed).sample(2000)[0]
    assert (drawn["product"].map(prices) == drawn["price"]).mean() > 0.95


@SEEDS
@pytest.mark.parametrize("count", [2, "auto"])
def test_a_total_stays_the_sum_of_its_parts(count, seed):
    parts = rng_of(seed).lognormal(5, 0.9, (1500, 2)).round(2)
    fitted = Mixture(count, random_state=0).fit(np.column_stack([parts, parts.sum(axis=1)]))
    a, b, total = fitted.sample(2000)[0].T
    assert np.mean(abs(a + b - total) < 0.01 * total) > 0.9
    assert min(a.min(), b.min()) >= 0
    assert {finding.step for finding in fitted.findings_.values()} <= {0, 0.01}


def test_a_summary_and_intervals_are_in_the_rows_own_units():
    table = public("modeldata/credit_data")[["Time", "Age", "Income", "Amount"]].dropna()
    fitted = auto(table)
    shares, profile = fitted.predict_proba(table), pd.DataFrame(fitted.summary().profile)
    for row in profile.itertuples():
        weights, cells = shares[:, row.kernel], table[row.column]
        mean = np.average(cells, weights=weights)
        deviation = np.sqrt(np.average((cells - mean) ** 2, weights=weights))
        if row.level is None:
            assert row.value == pytest.approx(mean, abs=0.15 * deviation + 0.01 * mean)
            assert row.deviation == pytest.approx(deviation, rel=0.3, abs=0.01 * mean)
    assert "e-1" not in fitted.summary()


def test_intervals_of_a_mapped_column_are_in_its_units():
    X = rng_of(0).lognormal([4, 0], 0.5, (1500, 2))
    found = bootstrap(Mixture(kernel="transformed").fit(X), X, n_resamples=40, random_state=0)
    np.testing.assert_allclose(found.estimates["means"][0], X.mean(axis=0), rtol=0.01)
    np.testing.assert_allclose(found.estimates["covariances"][0].diagonal(), X.var(axis=0), rtol=0.15)
    np.testing.assert_allclose(found.draws["means"].std(axis=0)[0], stats.sem(X), rtol=0.35)


def blocks(n_rows, rng):
    height, length = rng.lognormal([[2], [3.5]], 0.5, (2, n_rows))
    return np.column_stack([height, length, height * length, length / height, rng.normal(size=n_rows)]).round(
        4
    )


@SEEDS
def test_typicality_is_uniform_where_columns_are_functions_of_others(seed):
    rng = rng_of(seed)
    fitted = Mixture("auto", max_kernels=8, random_state=seed).fit(blocks(1000, rng))
    with warnings.catch_warnings(action="ignore"):
        usual, odd = (
            fitted.typicality(blocks(1000, rng)),
            fitted.typicality(blocks(200, rng) * [1, 1, 1.2, 1, 1]),
        )
    assert np.median(usual) == pytest.approx(0.5, abs=0.15)
    assert roc_auc_score(np.arange(1200) < 1000, np.append(usual, odd)) > 0.95


@pytest.mark.parametrize("reading", [-15, 10, 35])
def test_a_reading_outside_the_range_still_tells_the_other(reading):
    rng = rng_of(0)
    X = rng.uniform(2, 21, (500, 1)) + 0.1 * rng.normal(size=(500, 2))
    for fitted in (Mixture().fit(X), MixtureImputer(random_state=0).fit(X).estimator_):
        assert fitted.impute([[reading, np.nan]])[0, 1] == pytest.approx(reading, abs=1.5)


@pytest.mark.parametrize(
    "estimator",
    [Mixture("auto"), Mixture(2), MixtureClassifier(), MixtureClassifierCV(), MixtureImputer()],
    ids=str,
)
def test_a_file_holds_no_ones_address(estimator, tmp_path):
    X, y = groups([[0], [5]], 150)
    table = pd.DataFrame({"x": X[:, 0], "mail": [f"person{i}@example.org" for i in range(300)]})
    table["town"] = ["Oslo", "Bern"] * 149 + ["Tiny", "Wee"]
    save(estimator.set_params(random_state=0).fit(table, y), tmp_path / "model")
    text = zipfile.ZipFile(tmp_path / "model").read("model.json").decode()
    assert ("@" in text, "Tiny" in text, "Oslo" in text) == (False, False, True)
    if hasattr(estimator, "sample"):
        drawn = estimator.sample(500)[0]
        assert (drawn["mail"].isna().all(), set(drawn["town"])) == (True, {"Oslo", "Bern"})
        assert estimator.impute(table).equals(table)


def test_a_level_gets_its_code_when_a_second_row_has_it():
    stream = Mixture(1)
    for word in "aabcb":
        stream.partial_fit(pd.DataFrame({"word": [word, "z"], "x": [1.0, 2.0]}))
    assert set(stream.columns_.levels[0]) == {"a", "b", "z", None}


@pytest.mark.parametrize("n_rows", [200, 250, 400])
def test_many_levels_are_used_if_they_tell_the_groups(n_rows):
    rng, (X, y) = rng_of(n_rows), groups([[0, 0], [3, 0]], n_rows // 2)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(
        word=(rng.integers(15, size=n_rows) + 15 * y).astype(str)
    )
    assert adjusted_rand_score(y, auto(table).predict(table)) > 0.95


class GivenTheFirst(Logistic):
    def supports(self, n_features):
        return [Support(values="given"), *[Support()] * (n_features - 1)]


def test_a_named_family_gets_its_columns_or_says_why_not():
    table = pd.DataFrame(
        {"flag": [True, False] * 20, "word": ["a", "b", "c", "d"] * 10, "x": np.arange(40.0)}
    )
    for family in (Logistic(), "full"):
        with pytest.raises(ValueError, match=r"'word' holds categories.*no column"):
            Mixture(kernel=family).fit(table[["word"]])
    with pytest.raises(ValueError, match=r"'word' holds categories.*conditional"):
        Mixture(kernel=GivenTheFirst()).fit(table)
    for family, columns in ((GivenTheFirst(), ["flag", "x"]), (Logistic(), ["flag"])):
        assert Mixture(kernel=family, tol=0.1).fit(table[columns]).model_.params["centres"].shape == (
            1,
            len(columns),
        )


def test_preprocessing_and_the_prior_are_switched_apart():
    X = np.vstack([rng_of(0).normal(size=(200, 2)).round(), [[500, 0], [0, -800]]])
    for options, sees_all in [
        ({"preprocess": False}, True),
        ({"kernel": FullGaussian(prior_strength=0)}, True),
        ({}, False),
        ({"kernel": FullGaussian(prior_strength=0), "preprocess": True}, False),
    ]:
        fitted = Mixture(**options).fit(X)
        expected = X.mean(axis=0) if sees_all else X[:200].mean(axis=0)
        np.testing.assert_allclose(
            fitted.model_.params["means"][0], expected, atol=1e-9 if sees_all else 0.01
        )
        assert bool(fitted.findings_) != sees_all
    assert Mixture(preprocess=False).fit(X).model_.kernel.prior_strength > 0


def imputation_errors(X):
    """Ours and IterativeImputer's, on a fifth of the cells, in deviations."""
    holed, scale = with_gaps(X, 0.2), np.nanstd(X, axis=0)
    ours = MixtureImputer(random_state=0).fit_transform(holed)
    with warnings.catch_warnings(action="ignore"):
        theirs = IterativeImputer(random_state=0).fit_transform(holed / scale) * scale
    return [np.sqrt(np.nanmean(((filled - X) / scale)[np.isnan(holed)] ** 2)) for filled in (ours, theirs)]


def test_populations_over_the_years_are_filled_as_well_as_by_regression():
    ours, theirs = imputation_errors(public("tidyr/world_bank_pop").iloc[:, 2:].dropna().to_numpy())
    assert ours < 1.1 * theirs


def test_a_wide_table_is_filled_from_its_factors():
    rng = rng_of(0)
    X = rng.normal(size=(400, 6)) @ rng.normal(size=(6, 150)) + 0.3 * rng.normal(size=(400, 150))
    holed = with_gaps(X, 0.1)
    errors = (MixtureImputer(random_state=0).fit_transform(holed) - X)[np.isnan(holed)]
    assert errors.std() < 1.1 * 0.3


@SEEDS
def test_a_classifier_of_a_given_size_chooses_between_a_point_mass_and_a_limit(seed):
    rng, y = rng_of(seed), np.arange(4000) % 2
    # The classes differ in a correlation, of which a cell at the limit still tells.
    first = rng.normal(size=4000)
    floored = np.column_stack([first.clip(0), (2 * y - 1) * first + 0.3 * rng.normal(size=4000)])
    inflated = np.column_stack([first.clip(0), first]) * np.where(
        rng.random((4000, 1)) < 0.2 + 0.6 * y[:, None], 0, 1
    )
    inflated[:, 1] = rng.normal(size=4000)
    options = {"constraint": "separate", "random_state": seed}
    assert MixtureClassifier(2, **options).fit(floored, y).score(floored, y) > 0.88  # the Bayes rate is 0.907
    fitted = MixtureClassifier(2, **options).fit(inflated, y)
    assert fitted.predict_proba([[0, 0]])[0, 1] == pytest.approx(0.9 / (0.9 + 0.6), abs=0.03)


@pytest.mark.parametrize("kind", [str, object], ids=["all text", "numbers and text"])
def test_a_declared_word_among_numbers_leaves_them_numbers(kind):
    holed = pd.DataFrame(with_gaps(groups([[0, 0], [4, 4]], 700)[0].round(4), 0.1), columns=["a", "b"])
    worded = holed.astype(object).mask(holed.isna(), "?").astype(kind)
    expected, found = (
        Mixture(2, random_state=0).fit(holed),
        Mixture(2, missing_values="?", random_state=0).fit(worded),
    )
    pd.testing.assert_frame_equal(found.impute(worded), expected.impute(holed))
    with pytest.raises(ValueError, match="now holds 'unknown'"):
        found.predict(worded.astype(str).replace("?", "unknown"))


@SEEDS
def test_resampled_rows_stay_measurements(seed):
    rng = rng_of(seed)
    X = rng.normal(size=(200, 1 + seed))
    fitted = Mixture().fit(X[rng.integers(200, size=200)])
    assert not fitted.findings_
    assert not np.isin(fitted.sample(500)[0], X).any()


@pytest.mark.parametrize("n_others", [1, 2, 5, 6, 20])
def test_a_column_may_be_nearly_all_zeros(n_others):
    rng = rng_of(n_others)
    X = np.column_stack(
        [np.append(np.zeros(200 - n_others), rng.lognormal(5, 1, n_others)), rng.normal(size=200)]
    )
    assert np.mean(Mixture().fit(X).sample(4000)[0][:, 0] == 0) == pytest.approx(1 - n_others / 200, abs=0.02)


@pytest.mark.parametrize("sizes", [(2, 3), (3, 2), (2, 2)])
def test_flags_may_turn_out_to_be_counts(sizes):
    first, second = (rng_of(0).integers(size, size=(300, 3)) for size in sizes)
    for fitted in (
        Mixture(2, warm_start=True).fit(first).fit(second),
        Mixture(2).partial_fit(first).partial_fit(second[:100]),
    ):
        assert set(second.ravel()) <= set(fitted.sample(2000)[0].ravel())


def test_filled_cells_have_no_cliff_at_a_columns_end():
    x = rng_of(0).uniform(5, 10, 200)
    fitted = Mixture().fit(np.column_stack([x, x - 4 + 0.1 * rng_of(1).normal(size=200)]))
    assert np.ptp(fitted.impute([[0.001, np.nan], [-0.001, np.nan]])[:, 1]) < 0.01


def test_a_column_of_identifiers_is_filled_too():
    table = pd.DataFrame({"x": np.arange(8.0), "name": [*"abcdefg", None]})
    assert MixtureImputer().fit_transform(table)["name"].tolist() == [*"abcdefg", "(rare level)"]


@pytest.mark.parametrize("origin", [0.05, 0.03, 0.1])
def test_the_first_step_above_a_point_mass_is_drawn(origin):
    cells = origin + 0.1 * rng_of(0).integers(20, size=3000)
    X = np.where(np.arange(3000) % 2, cells, 0).round(2)[:, None]
    drawn = Mixture(random_state=0).fit(X).sample(5000)[0]
    assert drawn[drawn > 0].min() == pytest.approx(origin)


def test_values_that_differ_by_rounding_are_one():
    X = np.tile([0.3, 0.1 + 0.2, 1.0], 40)[:, None]
    assert len(Mixture().fit(X).findings_[0].values) == 2


@pytest.mark.parametrize("n_kernels", [1, 2])
@pytest.mark.parametrize("sign", [1, -1])
def test_draws_of_skewed_columns_keep_their_means(n_kernels, sign):
    X = sign * np.exp(np.random.default_rng(0).normal(size=(3000, 2)))
    drawn = Mixture(n_kernels, random_state=0).fit(X).sample(20_000)[0]
    assert (sign * drawn).min() >= 0
    np.testing.assert_allclose(drawn.mean(axis=0), X.mean(axis=0), 0.05)


def test_twelve_shared_kernels_classify_glass():
    table = public("MASS/fgl")
    X, y = table.drop(columns="type").to_numpy(float), table["type"]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    error = 1 - cross_val_score(MixtureClassifier(12, random_state=0), X, y, cv=folds).mean()
    assert error < 0.318 + np.sqrt(0.318 * 0.682 / len(y))  # the first release's, and one standard error
