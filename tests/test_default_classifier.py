"""The classifier that chooses its own size, and the parts that it draws on."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.stats import special_ortho_group
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from tests.helpers import (
    assert_same_model,
    bayes_error,
    gaussian_log_densities,
    groups,
    mixed_table,
    problem,
    three_classes,
    with_gaps,
)
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, load, save
from zmixfw.constraints import Shared
from zmixfw.domains import Chart
from zmixfw.kernels import (
    Categorical,
    DiagonalGaussian,
    FullGaussian,
    StudentT,
    TiedGaussian,
    Transformed,
)
from zmixfw.trainers import Discriminative

rng_of = np.random.default_rng


def clouds(n_rows, seed):
    """The ELENA project's problem. Its Bayes error is 9.65%."""
    rng = rng_of(seed)
    part = rng.choice(4, n_rows, p=[0.5, 0.125, 0.125, 0.25])
    centres, widths = (
        np.array([[0, 0], [0, 0], [0, 2], [2, 1]]),
        np.array([[1, 1], [0.2, 0.2], [0.2, 0.2], [0.2, 1]]),
    )
    return centres[part] + widths[part] * rng.normal(size=(n_rows, 2)), part == 0


def test_it_is_accurate_calibrated_and_says_what_it_chose(tmp_path):
    fitted = MixtureClassifier(random_state=0).fit(*problem("C", 2000))
    X, y = problem("C", 20_000, seed=1)
    assert 1 - fitted.score(X, y) < bayes_error("C", X, y) + 0.015
    chances = fitted.predict_proba(X)[:, 1]
    for band in (chances < 0.1, (chances > 0.3) & (chances < 0.7), chances > 0.9):
        # Three standard errors of a share, as the 2,000 training rows show it in this band.
        chance = chances[band].mean()
        assert abs(y[band].mean() - chance) < 3 * np.sqrt(chance * (1 - chance) / (2000 * band.mean()))
    assert "temperature" in str(fitted.choice_)
    assert any("Adaptive" in name for name in fitted.choice_.trials["candidate"])
    save(fitted, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X)[:, 1], chances)
    assert str(load(tmp_path / "model").choice_) == str(fitted.choice_)


def test_two_models_that_each_see_half_of_the_truth_are_averaged(tmp_path):
    """The classes differ in correlations, which suit Gaussians, and in a wave, which suits splines."""
    rng, y = rng_of(0), np.arange(6000) % 2
    correlated = rng.normal(size=(6000, 12))
    correlated[y == 1] = (
        correlated[y == 1] * np.geomspace(0.6, 1.6, 12) @ special_ortho_group.rvs(12, random_state=0)
    )
    X = np.column_stack([correlated, 2 * rng.integers(8, size=6000) + (y ^ (rng.random(6000) < 0.2))])
    fitted = MixtureClassifier(random_state=0).fit(X[:1000], y[:1000])
    probabilities = fitted.predict_proba(X[1000:])
    assert sum(fitted.choice_.trials["chosen"]) == 2
    assert "of the say" in str(fitted.choice_)
    gaussians = MixtureClassifier(kernel="full", random_state=0).fit(X[:1000], y[:1000])
    for alone in (gaussians.predict_proba(X[1000:]), fitted.fitted_.refined.class_posterior(X[1000:])):
        assert log_loss(y[1000:], probabilities) < log_loss(y[1000:], alone) - 0.01
    save(fitted, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X[1000:]), probabilities)


@pytest.mark.parametrize(("n_rows", "d"), [(200, 30), (60, 100)])
def test_it_is_not_sure_about_noise(n_rows, d):
    X, y = rng_of(d).normal(size=(n_rows + 1000, d)), np.arange(n_rows + 1000) % 2
    chances = MixtureClassifier(random_state=0).fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:])
    assert log_loss(y[n_rows:], chances) < np.log(2) + 0.08


def test_with_a_size_it_is_the_published_method():
    X, y = three_classes()
    fitted = MixtureClassifier(4, random_state=0).fit(X, y)
    parts = {"kernel": "full", "constraint": "adaptive", "trainer": "squarem"}
    assert_same_model(MixtureClassifier(4, random_state=0, **parts).fit(X, y).model_, fitted.model_, 0)
    joint = gaussian_log_densities(fitted.model_.params, X)[:, :, None] + np.log(
        fitted.model_.weights * np.bincount(y) + 1e-300
    )
    np.testing.assert_allclose(
        fitted.predict_proba(X), special.softmax(special.logsumexp(joint, axis=1), axis=1), atol=1e-12
    )
    assert not hasattr(fitted, "choice_")


def test_what_the_user_gives_is_kept():
    X, y = three_classes()
    X = np.exp(X)
    given = {
        "kernel": StudentT(dof=3, prior_strength=7),
        "constraint": "shared",
        "trainer": "gem",
        "max_iter": 4,
        "tol": 0,
    }
    fitted = MixtureClassifier(random_state=0, **given).fit(X, y)
    kernel = getattr(fitted.model_.kernel, "family", fitted.model_.kernel)
    assert (kernel.dof, kernel.prior_strength, type(fitted.choice_.constraint), fitted.n_iter_) == (
        3,
        7,
        Shared,
        4,
    )
    assert "covariances" in MixtureClassifier(kernel="full", random_state=0).fit(X, y).model_.params


def test_skewed_columns_get_normal_scores_and_keep_their_units():
    y, rng = np.arange(900) % 2, rng_of(0)
    X = np.exp(1.5 * (rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 900) + np.outer(y, [0.5, -0.5])))
    fitted = MixtureClassifier(random_state=0).fit(X, y)
    assert "normal scores" in str(fitted.choice_)
    np.testing.assert_allclose(np.median(fitted.sample(4000)[0], axis=0), np.median(X, axis=0), rtol=0.25)
    errors = np.log(abs(fitted.impute(X * [1, np.nan], y)) / X)[:, 1]
    # The true conditional deviation is 1.5 √(1 − 0.9²), and half of normal errors are within 0.674 of those.
    assert np.median(abs(errors)) < 1.25 * 0.674 * 1.5 * np.sqrt(1 - 0.9**2)


@pytest.mark.parametrize("family", ["full", "diagonal", StudentT(dof=5)], ids=str)
def test_a_transformed_density_has_its_jacobian(family):
    X = with_gaps(np.exp(0.4 * groups([[0, 0]], 200)[0]), 0.2)  # mild, so that no cell is wild
    knots = {column: np.array([np.exp(scores := np.linspace(-6, 6, 5001)), scores]) for column in (0, 1)}
    options = {"trainer": "em", "max_iter": 20, "tol": 0}
    found, logs = (
        Mixture(kernel=Transformed(family=family, knots=knots), **options).fit(X),
        Mixture(kernel=family, **options).fit(np.log(X)),
    )
    np.testing.assert_allclose(
        found.score_samples(X), logs.score_samples(np.log(X)) - np.nansum(np.log(X), axis=1), atol=0.01
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_warm_start_outgrows_a_small_size(seed):
    X, y = clouds(5000, seed)
    warm = MixtureClassifier(warm_start=True, random_state=seed).fit(X[:60], y[:60]).fit(X, y)
    assert warm.score(*clouds(20_000, 99)) > 0.89
    size = warm.n_kernels_
    assert warm.set_params(max_iter=2, tol=0).fit(X[:4000], y[:4000]).n_kernels_ == size


@pytest.mark.parametrize(("seed", "repeats"), [(0, 100), (1, 100), (2, 7)])
def test_repeated_rows_do_not_lead_it_to_memorise(seed, repeats):
    train, test, y, y_test = train_test_split(*load_iris(return_X_y=True), test_size=0.5, random_state=seed)
    once, repeated = (
        MixtureClassifier(random_state=seed)
        .fit(train.repeat(count, axis=0), y.repeat(count))
        .score(test, y_test)
        for count in (1, repeats)
    )
    assert repeated > max(once - 0.02, 0.92)


def test_dask_and_weights_give_the_same_choice():
    X, y = three_classes(600)
    weights = rng_of(0).integers(1, 4, 600)
    expected = MixtureClassifier(random_state=0).fit(X, y, weights)
    for data in (
        (da.from_array(X, (170, -1)), y, weights),
        (X.repeat(weights, axis=0)[::-1], y.repeat(weights)[::-1]),
    ):
        np.testing.assert_allclose(
            MixtureClassifier(random_state=0).fit(*data).predict_proba(X),
            expected.predict_proba(X),
            atol=1e-7,
        )


@pytest.mark.parametrize(
    "estimator", [MixtureClassifier(2), MixtureClassifier(), MixtureClassifierCV()], ids=str
)
def test_a_balanced_prior(estimator):
    X, y = groups([[0], [2]], [900, 100])
    fitted = estimator.set_params(class_prior="balanced", random_state=0).fit(X, y)
    assert fitted.predict_proba([[1]])[0, 1] == pytest.approx(0.5, abs=0.15)


def test_the_class_may_depend_on_combinations_of_text_columns():
    bits = rng_of(0).integers(2, size=(1600, 8))
    table, y = (
        pd.DataFrame(np.array(["no", "yes"])[bits]),
        (bits[:, 0] ^ bits[:, 1]) | (bits[:, 2] & bits[:, 3]),
    )
    assert MixtureClassifier(random_state=0).fit(table[:1200], y[:1200]).score(table[1200:], y[1200:]) > 0.97


def test_refined_naive_bayes_is_logistic_regression():
    rng = rng_of(0)
    X = (rng.random((800, 1)) + 0.6 * rng.random((800, 4)) > 0.8) * 1.0
    y = rng.random(800) < special.expit(X @ [2, -1, 1, 0] - 1)
    options = {"kernel": "categorical", "constraint": "separate", "tol": 1e-10}
    plain, refined = (
        MixtureClassifier(2, trainer=trainer, **options).fit(X, y).predict_proba(X)
        for trainer in ("em", Discriminative(stiffness=1e-6))
    )
    expected = LogisticRegression(C=1e9, tol=1e-10).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(refined, expected, atol=1e-3)
    assert abs(plain - expected).max() > 0.1


@pytest.mark.parametrize(
    "kernel",
    [FullGaussian(), TiedGaussian(), DiagonalGaussian(), StudentT(), Transformed(family="spherical")],
    ids=str,
)
def test_slopes_match_finite_differences(kernel):
    table, y = mixed_table()
    table["y"] = table["y"].mask(table.index % 4 == 0, 0)
    fitted = MixtureClassifier(3, kernel=kernel, n_init=1, max_iter=1, tol=0, random_state=0).fit(table, y)
    family, params, X = fitted.fitted_.kernel, fitted.model_.params, fitted.columns_.encode(table)
    X = fitted.model_.encoding.encode(X)
    resp = rng_of(0).random((300, 3))
    slopes = family.slopes(params, family.statistics(params, X, resp))
    assert sorted(slopes) == ["means", "probabilities", "spikes"]
    for name, found in slopes.items():
        chart = Chart({name: family.domains()[name]}, params)
        for place, nudge in enumerate(1e-6 * np.eye(found.shape[1])):
            up, down = (
                (resp * family.log_density(chart.from_free(chart.origin + own), X)).sum(0)
                for own in (nudge, -nudge)
            )
            np.testing.assert_allclose(found[:, place], (up - down) / 2e-6, rtol=1e-4, atol=1e-4)


def test_levels_may_shrink_towards_their_overall_shares():
    X, y = np.repeat([0.0, 1, 0], [70, 10, 20])[:, None], np.repeat([0, 1], [80, 20])
    fitted = MixtureClassifier(
        2, kernel=Categorical(prior_strength=5, prior_shares="seen"), constraint="separate"
    ).fit(X, y)
    np.testing.assert_allclose(
        fitted.model_.params["probabilities"][:, 1], (np.array([10, 0]) + 5 * 11 / 102) / [85, 25]
    )


def test_refinement_classifies_and_leaves_the_mixture_true_to_the_rows(tmp_path):
    # Copies of one noisy item mislead a mixture that takes them as independent.
    rng, y = rng_of(0), np.arange(1500) % 2
    weak, strong = ((rng.random(1500) < rate) ^ (y == 1) for rate in (0.35, 0.1))
    X = pd.DataFrame({"strong": strong, **{f"weak {i}": weak ^ (rng.random(1500) < 0.05) for i in range(12)}})
    save(MixtureClassifier(random_state=0).fit(X, y), tmp_path / "model")
    fitted = load(tmp_path / "model")
    assert "to tell the classes apart" in str(fitted.choice_)
    assert fitted.score(X, y) > 0.88
    np.testing.assert_allclose(fitted.sample(5000, label=1)[0].mean(), X[y == 1].mean(), atol=0.03)
