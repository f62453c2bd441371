"""Log-spline kernels, their sparse discriminative training, and the classifiers that use both."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from tests.helpers import groups, peak_bytes, public, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, load, save
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.kernels import LogSpline
from zmixfw.survey.sketch import sketch
from zmixfw.trainers import Discriminative
from zmixfw.trainers.sparse import batches
from zmixfw.trainers.sparse.classifier import Classifier

rng_of = np.random.default_rng


def interacting(n_rows, seed, d=6):
    """Rows, labels and the true probabilities, which depend on a product and on a step."""
    rng = rng_of(seed)
    X = rng.normal(size=(n_rows, d))
    truth = special.expit(2.5 * X[:, 0] * X[:, 1] + 2 * (X[:, 2] > 0.5) - 0.7)
    return X, rng.random(n_rows) < truth, truth


def sparse(n_kernels=8, trainer=None, **options):
    parts = {"kernel": "log-spline", "constraint": "separate", "init": "rows", "n_init": 1, "random_state": 0}
    return MixtureClassifier(
        n_kernels, trainer=trainer or Discriminative(sparsity=0.07, trainer=None), **parts | options
    )


@pytest.mark.parametrize(
    "law", [stats.expon(), stats.lognorm(1), stats.dweibull(3)], ids=lambda law: law.dist.name
)
def test_one_kernel_learns_any_shape(law):
    fitted = Mixture(kernel="log-spline").fit(law.rvs((8000, 1), random_state=0))
    fresh = law.rvs((20_000, 1), random_state=1)
    assert 0 < law.logpdf(fresh).mean() - fitted.score(fresh) < 0.03
    assert stats.kstest(fitted.sample(5000, 0)[0][:, 0], law.cdf).statistic < 0.03
    assert fitted.impute([[np.nan]]).item() == pytest.approx(law.mean(), abs=0.05 * law.std())


def test_the_density_integrates_to_one_and_gives_the_draws_their_mean():
    family = LogSpline(knots=[np.array([0, 0.5, 2, 6])], prior_shares=np.full(4, 0.25))
    params = {"log_densities": np.array([[3, -4, 1.5, 1.5]])}

    def moment(power):
        def term(x):
            return x**power * np.exp(family.log_density(params, np.array([[x]]))).item()

        return integrate.quad(term, -20, 80, points=[0, 0.5, 2, 6], limit=200)[0]

    assert moment(0) == pytest.approx(1, abs=1e-6)
    assert family.impute(params, np.array([[np.nan]]), np.ones((1, 1))).item() == pytest.approx(moment(1))
    draws = family.sample(params, np.zeros(200_000, dtype=int), rng_of(0))
    np.testing.assert_allclose([draws.mean(), (draws**2).mean()], [moment(1), moment(2)], rtol=0.02)


@pytest.mark.parametrize("n_values", [2, 7, 40])
def test_repeated_values_get_their_own_probabilities(n_values):
    shares = rng_of(n_values).dirichlet(np.full(n_values, 3))
    X = rng_of(0).choice(n_values, (20_000, 1), p=shares) * 1.0
    fitted = Mixture(kernel="log-spline").fit(X)
    np.testing.assert_allclose(np.exp(fitted.score_samples(np.arange(n_values)[:, None])), shares, atol=0.01)
    assert set(fitted.sample(2000)[0].ravel()) <= set(range(-5, n_values + 5))


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_the_gradient_is_that_of_the_mixture_that_training_returns(gaps):
    X, y, _ = interacting(200, 0, d=3)
    X, y = with_gaps(X, gaps), y * 1
    rows = MemoryRows(cut(X, y, None))
    survey = sketch(rows, 2).survey(rows, range(3), np.zeros(3, dtype=int))
    family = LogSpline(n_knots=5).bind(survey, y)
    splines = family.log_linear().splines
    classifier = Classifier(splines, survey, np.array([[1, 0], [0, 1], [1, 1]]) > 0, rng_of(0))
    classifier.coefficients = rng_of(1).normal(0, 0.5, classifier.coefficients.shape)
    classifier.intercepts = rng_of(2).normal(size=(3, 2))

    def objective():
        logits, joint = classifier.as_mixture()
        by_class = np.exp(family.log_density({"log_densities": logits}, X)) @ joint
        return np.log(by_class[np.arange(200), y] / by_class.sum(axis=1)).mean()

    gradients = classifier.gradients(next(batches.minibatches(survey, splines, 1, rng_of(0))))
    for values, gradient in zip((classifier.coefficients, classifier.intercepts), gradients, strict=True):
        nudge, before = 1e-5 * rng_of(3).normal(size=values.shape), objective()
        values += nudge
        assert objective() - before == pytest.approx((gradient * nudge).sum(), rel=2e-3)


def test_with_no_penalty_categories_give_logistic_regression():
    rng = rng_of(0)
    X = (rng.random((250, 1)) + 0.6 * rng.random((250, 4)) > 0.8) * 1.0
    y = rng.random(250) < special.expit(X @ [2, -1, 1, 0] - 1)
    trainer = Discriminative(sparsity=0, n_steps=1000)
    found = sparse(2, trainer, kernel="categorical").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        found, LogisticRegression(C=1e9, tol=1e-10).fit(X, y).predict_proba(X), atol=2e-3
    )


@pytest.mark.parametrize("constraint", ["separate", "shared", "adaptive"])
def test_it_finds_an_interaction_and_says_which_columns_matter(constraint):
    X, y, _ = interacting(4000, 0)
    fitted = sparse(constraint=constraint).fit(X, y)
    X, y, truth = interacting(20_000, 1)
    assert log_loss(y, fitted.predict_proba(X)) < log_loss(y, truth) + 0.03
    summary = fitted.summary(X)
    assert set(list(summary.reliance)[:3]) == {0, 1, 2}
    assert max(summary.reliance[column] for column in (3, 4, 5)) < summary.reliance[2] / 5


def test_a_gap_is_integrated_out_though_training_had_none():
    X, y, _ = interacting(6000, 0)
    fitted = sparse().fit(X, y)
    # Without one factor, the product is as likely to be positive as negative.
    rows = np.array([[np.nan, 1.5, -1, 0, 0, 0], [np.nan, -1, 1, 0, 0, 0]])
    noise = rng_of(0).normal(size=(100_000, 1))
    expected = special.expit(2.5 * noise * rows[:, 1] + 2 * (rows[:, 2] > 0.5) - 0.7).mean(axis=0)
    np.testing.assert_allclose(fitted.predict_proba(rows)[:, 1], expected, atol=0.08)


def test_a_class_prior_acts_by_bayes_rule():
    X, y, _ = interacting(500, 0)
    plain, tilted = (sparse(class_prior=prior).fit(X, y).predict_proba(X) for prior in (None, [0.9, 0.1]))
    odds = plain / np.bincount(y) * [0.9, 0.1]
    np.testing.assert_allclose(tilted, odds / odds.sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"), [({"kernel": "full"}, "log_linear"), ({"frozen": ["weights"]}, "frozen")]
)
def test_what_the_trainer_cannot_serve_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sparse(**options).fit(*interacting(50, 0)[:2])


def test_many_rows_are_read_in_shares_whatever_their_order(monkeypatch):
    monkeypatch.setattr(batches, "HELD_CELLS", 2**15)
    X, y, _ = interacting(20_000, 0, d=4)
    trainer = Discriminative(sparsity=0.07, trainer=None, n_steps=600)
    expected = sparse(trainer=trainer).fit(X, y).predict_proba(X[:500])
    found = sparse(trainer=trainer).fit(da.from_array(X[::-1], (7000, -1)), y[::-1]).predict_proba(X[:500])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(expected[:, 1] - interacting(20_000, 0, d=4)[2][:500]).mean() < 0.05


def test_memory_does_not_grow_with_the_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(batches, "HELD_CELLS", 2**16)
    peaks = []
    for n_rows in (150_000, 600_000):
        X, y, _ = interacting(n_rows, 0)
        np.save(tmp_path / f"{n_rows}.npy", X)
        X = np.load(tmp_path / f"{n_rows}.npy", mmap_mode="r")
        estimator = sparse(2, Discriminative(sparsity=0.07, trainer=None, n_steps=4))
        peaks.append(peak_bytes(lambda X=X, y=y, estimator=estimator: estimator.fit(X, y)))
    assert peaks[1] - peaks[0] < X.nbytes


@pytest.mark.parametrize("seed", range(2))
def test_columns_of_noise_cost_the_default_little(seed):
    X, y, _ = interacting(12_000, seed, d=53)
    few, many = (
        MixtureClassifier(random_state=seed).fit(X[:3000, :d], y[:3000]).score(X[3000:, :d], y[3000:])
        for d in (3, 53)
    )
    assert many > few - 0.02


def test_it_tries_again_on_the_columns_that_matter(tmp_path):
    X, y, _ = interacting(3000, 0, d=33)
    table = pd.DataFrame(X).add_prefix("x").assign(x2=np.where(X[:, 2] > 0.5, "high", "low"), x9=X[:, 9] > 0)
    save(MixtureClassifier(random_state=0).fit(table, y), tmp_path / "model")
    fitted = load(tmp_path / "model")
    assert "on the 3 columns of most use" in str(fitted.choice_)
    others = table.assign(x5=0.0, x9=False)
    np.testing.assert_allclose(fitted.predict_proba(others), fitted.predict_proba(table), atol=1e-9)


@pytest.mark.parametrize("estimator", [MixtureClassifier, MixtureClassifierCV])
def test_churn_is_predicted_nearly_as_well_as_by_catboost(estimator, tmp_path):
    X = public("modeldata/mlc_churn")
    y = X.pop("churn")
    train, test, y_train, y_test = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
    save(estimator(random_state=0).fit(train, y_train), tmp_path / "model")
    fitted = load(tmp_path / "model")
    assert log_loss(y_test, fitted.predict_proba(test)) < 1.25 * 0.138  # CatBoost 1.2, with its defaults
    assert "number_customer_service_calls" in list(fitted.summary(test).reliance)[:6]
    assert np.mean(fitted.typicality(test) < 0.05) < 0.15


def test_a_numeric_code_gets_a_term_for_each_value():
    rng = rng_of(0)
    table = pd.DataFrame({"code": rng.integers(100, size=3000), "x": rng.normal(size=3000)})
    y = (rng.random(100) < 0.5)[table["code"]]
    assert MixtureClassifier(random_state=0).fit(table[:2000], y[:2000]).score(table[2000:], y[2000:]) > 0.99


def test_going_on_keeps_what_discriminative_training_gained():
    X, y, _ = interacting(3000, 0, d=20)
    test = interacting(5000, 1, d=20)[:2]
    fitted = MixtureClassifier(random_state=0, warm_start=True).fit(X[:2900], y[:2900])
    before, probabilities = fitted.score(*test), fitted.predict_proba(X)
    assert "tell the classes apart" in str(fitted.choice_)
    assert fitted.partial_fit(X[2900:], y[2900:]).score(*test) > before - 0.01
    assert not np.allclose(fitted.predict_proba(X), probabilities)
    assert fitted.fit(X, y).score(*test) > before - 0.01


def test_any_classifier_says_what_it_relies_on():
    X, y = groups([[0, 0, 0], [0, 5, 1]], 300)
    summary = MixtureClassifier(2, random_state=0).fit(pd.DataFrame(X, columns=[*"abc"]), y).summary()
    assert list(summary.reliance) == [*"bca"]
    assert "It relies on: b " in summary
