"""Figures for a results section: tests of the count, outcomes, named intervals and multiple imputation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

from tests.helpers import groups, public
from tests.test_covariates import GATE, survey
from zmixfw import Mixture, MixtureImputer, load, save
from zmixfw.diagnostics import bootstrap, compare_counts, outcome_means
from zmixfw.kernels import Categorical, Distribution, FullGaussian, TiedGaussian
from zmixfw.kernels.base import Kernel
from zmixfw.registry import resolve

IRIS, SPECIES = load_iris(return_X_y=True)
TIED = Mixture(kernel=TiedGaussian(prior_strength=0), random_state=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("datasets/faithful", [299.21997, 27.74166]), ("datasets/iris", [166.93411, 80.18706])],
)
def test_the_statistics_are_those_of_mclust(name, expected):
    # mclust 6.0: mclustBootstrapLRT(X, modelName = "EEE"), at a tolerance of 1e-12.
    table = compare_counts(TIED, public(name).select_dtypes("number"), [1, 2, 3], n_resamples=4)
    np.testing.assert_allclose(table["statistic"][1:], expected, atol=2e-3)
    np.testing.assert_array_equal(table["p_value"], [np.nan, 0.2, 0.2])
    np.testing.assert_allclose(
        table["bic"], -2 * table["log_likelihood"] + table["n_parameters"] * np.log(len(public(name)))
    )


def test_p_values_of_a_true_count_are_uniform():
    quick = Mixture(kernel="tied", n_init=1, tol=1e-3)
    tables = [np.random.default_rng(seed).normal(size=(60, 1)) for seed in range(60)]
    p_values = [
        compare_counts(quick, X, [1, 2], n_resamples=4, random_state=i)["p_value"][1]
        for i, X in enumerate(tables)
    ]
    assert stats.chisquare(np.unique(p_values, return_counts=True)[1]).pvalue > 0.01
    assert len(set(p_values)) == 5


def test_the_table_of_latent_classes_with_covariates_and_gaps():
    rows = survey(300).drop(columns="score").astype({"a": float})
    rows.loc[::7, "a"] = np.nan
    estimator = Mixture(constraint=GATE, n_init=1, tol=1e-3, random_state=0)
    table = pd.DataFrame(compare_counts(estimator, rows, [1, 2], n_resamples=4))
    posterior = table["estimator"][1].predict_proba(rows)
    assert table["entropy"].tolist() == pytest.approx(
        [1, 1 - stats.entropy(posterior, base=2, axis=1).mean()]
    )
    assert table["smallest_share"][1] == pytest.approx(posterior.mean(axis=0).min())
    assert table["p_value"][1] == 0.2


def test_processes_and_weights_change_nothing():
    X, counts = groups([[0], [2]], 40)[0], np.arange(80) % 3
    expected = compare_counts(TIED, X.repeat(counts, axis=0), [1, 2], n_resamples=6)
    found = compare_counts(TIED, X, [1, 2], counts, n_resamples=6, n_jobs=2)
    for name in ("log_likelihood", "entropy", "bic", "p_value"):
        np.testing.assert_allclose(found[name], expected[name], 1e-5)


def items(seed, n_rows=1000):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, size=n_rows)
    X = (rng.random((n_rows, 5)) < np.where(classes, 0.75, 0.25)[:, None]).astype(int)
    return X, rng.normal(2 * classes)


def test_outcome_means_are_stepmixs():
    # StepMix 3.0: n_steps=3, correction="BCH", assignment="modal".
    X, outcome = items(0)
    fitted = Mixture(2, kernel=Categorical(prior_strength=0), tol=1e-12, random_state=0).fit(X)
    np.testing.assert_allclose(outcome_means(fitted, X, outcome)["mean"], [0.0127644, 2.0403115], atol=1e-4)


def test_outcome_intervals_cover_the_truth_where_plain_means_do_not():
    fitted, covered = Mixture(2, random_state=0).fit(items(1, 20_000)[0]), []
    for seed in range(200):
        found = outcome_means(fitted, *items(seed + 2))
        covered.append(
            [abs(found[name] - [0, 2]) < 1.96 * found["standard_error"] for name in ("mean", "uncorrected")]
        )
    corrected, plain = np.mean(covered, axis=(0, 2))
    assert plain < 0.3 < 0.91 < corrected < 0.98


def test_an_outcome_of_text_gives_shares_and_may_have_gaps():
    X, outcome = items(0)
    fitted = Mixture(2, random_state=0).fit(X)
    words = pd.Series(np.where(outcome > 1, "high", "low")).mask(np.arange(1000) % 10 == 0)
    shares = pd.DataFrame(outcome_means(fitted, X, words)).query("level == 'high'")
    expected = outcome_means(fitted, X, (words == "high").astype(float).mask(words.isna()))
    np.testing.assert_allclose(
        shares[["mean", "standard_error"]].T, [expected["mean"], expected["standard_error"]]
    )


def test_intervals_name_each_figure_by_column_and_level():
    rows = survey(400).assign(b=lambda t: np.where(t["b"], "yes", "no"), c=lambda t: t["c"] * 5)
    rows = rows[["a", "b", "c", "age", "sex"]]
    fitted = Mixture(2, constraint=GATE, random_state=0).fit(rows)
    intervals = bootstrap(fitted, rows, n_resamples=20, random_state=0)
    table = pd.DataFrame(intervals.table).set_index(["name", "kernel"])
    assert {name for name, _ in table.index} == {
        "",
        "a=0",
        "a=1",
        "b=no",
        "b=yes",
        "c=0",
        "c=5",
        "age",
        "sex=male",
    }
    posterior = fitted.predict_proba(rows)[:, 1]
    assert table["estimate"]["b=yes", 1] == pytest.approx(
        np.average(rows["b"] == "yes", weights=posterior), abs=0.01
    )
    assert table["estimate"]["age", 1] == pytest.approx(
        np.diff(fitted.model_.params["logit_slopes"][:, 0])[0], abs=1e-3
    )
    assert "logit_slopes[1, sex=male]" in str(intervals)


def test_rubins_intervals_cover_a_mean_and_a_slope():
    n_tables, n_rows, covered = 5, 200, []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=n_rows)
        X = np.column_stack([x, 0.5 * x + rng.normal(size=n_rows)])
        X[rng.logistic(size=n_rows) < 0.5 + x, 1] = np.nan
        one = Mixture(1, kernel=FullGaussian(prior_strength=0))
        figures = []
        for draw in range(n_tables):
            y = MixtureImputer(one, sample_posterior=True, random_state=10 * seed + draw).fit_transform(X)[
                :, 1
            ]
            line = stats.linregress(x, y)
            figures.append([[y.mean(), line.slope], [y.var(ddof=1) / n_rows, line.stderr**2]])
        estimates, variances = np.transpose(figures, (1, 0, 2))
        between = (1 + 1 / n_tables) * estimates.var(axis=0, ddof=1)
        total = variances.mean(axis=0) + between
        margins = stats.t.ppf(0.975, (n_tables - 1) * (total / between) ** 2) * np.sqrt(total)
        covered.append(abs(estimates.mean(axis=0) - [0, 0.5]) < margins)
    assert (abs(np.mean(covered, axis=0) - 0.95) < 0.045).all()  # 2.5 standard errors


@pytest.mark.parametrize("has_text", [False, True])
def test_the_default_imputations_of_a_skewed_column_keep_its_mean_and_slope(has_text):
    """For y = exp(x/2 + e/2), the mean is exp(1/4), and by Stein's lemma the slope is half of that."""
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(2, 5000))
    rows = pd.DataFrame(
        {"x": x, "y": np.where(rng.logistic(size=5000) < 0.5 + x, np.nan, np.exp((x + e) / 2))}
    )
    if has_text:
        rows.insert(0, "site", rng.choice(["a", "b"], 5000))
    y = MixtureImputer(sample_posterior=True, random_state=0).fit_transform(rows)["y"]
    assert y.mean() == pytest.approx(np.exp(1 / 4), rel=0.05)
    assert stats.linregress(x, y).slope == pytest.approx(np.exp(1 / 4) / 2, rel=0.12)


def test_a_few_skewed_rows_get_imputations_with_a_lognormal_shape():
    """The logarithm of the column is standard normal, so 95% of it lies within 1.96."""
    logs = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=300), np.exp(rng.normal(size=300))])
        X[:150, 1] = np.nan
        filled = MixtureImputer(sample_posterior=True, random_state=seed).fit_transform(X)
        logs.append(np.log(filled[:150, 1]))
    assert np.quantile(logs, [0.025, 0.5, 0.975]) == pytest.approx([-1.96, 0, 1.96], abs=0.3)


@pytest.mark.parametrize(("preprocess", "takes_logs"), [("auto", True), (False, False)])
def test_imputations_take_no_logs_without_preprocessing(preprocess, takes_logs):
    X = np.exp(np.random.default_rng(0).normal(size=(200, 2)))
    imputer = MixtureImputer(sample_posterior=True, preprocess=preprocess, random_state=0).fit(X)
    assert (imputer.estimator_.model_.encoding.encode(X) != X).any() == takes_logs


def test_each_seed_gives_one_imputation_which_a_saved_imputer_repeats(tmp_path):
    rows = survey(120)[["age", "sex", "score"]].mask(np.arange(360).reshape(-1, 3) % 7 == 0)
    first, second = (MixtureImputer(sample_posterior=True, random_state=seed).fit(rows) for seed in (0, 1))
    save(first, tmp_path / "imputer")
    filled = first.transform(rows)
    pd.testing.assert_frame_equal(load(tmp_path / "imputer").transform(rows), filled)
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows)
    assert not filled.isna().any(axis=None)
    assert (second.transform(rows)["age"] != filled["age"]).equals(rows["age"].isna())


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_the_attributes_are_scikit_learns(form):
    fitted = Mixture(kernel=resolve(Kernel, form).replace(prior_strength=0), init=SPECIES, tol=1e-12).fit(
        IRIS
    )
    precisions = np.linalg.inv(fitted.covariances_) if form in ("full", "tied") else 1 / fitted.covariances_
    peer = GaussianMixture(
        3,
        covariance_type=form,
        means_init=fitted.means_,
        precisions_init=precisions,
        weights_init=fitted.weights_,
        reg_covar=0,
        tol=1e-13,
        max_iter=999,
    ).fit(IRIS)
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(fitted, name), getattr(peer, name), atol=1e-4, strict=True)


@pytest.mark.parametrize("kernel", [None, "transformed", Distribution("laplace")], ids=str)
def test_the_attributes_are_in_the_users_units_with_point_masses_counted_in(kernel):
    rng = np.random.default_rng(0)
    amounts = rng.normal(500, 50, 4000) * (rng.random(4000) < 0.6)
    table = pd.DataFrame(
        {"amount": amounts, "site": rng.choice(["p", "q"], 4000), "size": rng.laplace(30, 2, 4000)}
    )
    fitted, numbers = Mixture(kernel=kernel).fit(table), table[["amount", "size"]]
    np.testing.assert_allclose(fitted.means_[0], numbers.mean(), 0.01)
    np.testing.assert_allclose(fitted.covariances_[0].diagonal(), numbers.var(), 0.15)


def test_scikit_learns_names_lead_to_ours():
    with pytest.raises(TypeError, match=r"no option 'n_components'.* n_kernels"):
        Mixture(n_components=3)
    with pytest.raises(ValueError, match=r"no option 'covariance_type'.* kernel"):
        Mixture().set_params(covariance_type="diag")


def test_outcome_weights_are_checked_as_in_fit():
    X, outcome = items(0)
    fitted = Mixture(2, random_state=0).fit(X)
    plain, doubled = outcome_means(fitted, X, outcome), outcome_means(fitted, X, outcome, 2)
    np.testing.assert_allclose(doubled["standard_error"] * np.sqrt(2), plain["standard_error"])
    with pytest.raises(ValueError, match="sample_weight"):
        outcome_means(fitted, X, outcome, [1, 2])
