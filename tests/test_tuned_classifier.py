"""The self-tuning classifier."""

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.helpers import Logistic, bayes_error, mixed_table, problem, three_classes
from zmixfw import MixtureClassifier, MixtureClassifierCV, load, register, save


@parametrize_with_checks([MixtureClassifierCV()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_is_accurate_and_calibrated(capsys):
    fitted = MixtureClassifierCV(random_state=0, verbose=1).fit(*problem("C", 8000))
    X, y = problem("C", 20_000, seed=1)
    assert 1 - fitted.score(X, y) < bayes_error("C", X, y) + 0.015
    chances = fitted.predict_proba(X)[:, 1]
    for band in (chances < 0.1, (chances > 0.3) & (chances < 0.7), chances > 0.9):
        assert y[band].mean() == pytest.approx(chances[band].mean(), abs=0.03)
    assert "models" in capsys.readouterr().err


def test_ranks_are_chosen_for_skewed_columns():
    X, y = three_classes(600)
    assert MixtureClassifierCV(random_state=0).fit(np.exp(3 * X), y).scales_[0] == "ranks"


def test_own_candidates_are_explained_and_saved(tmp_path):
    register("logistic", Logistic)
    X, y = problem("B", 400)
    poor = MixtureClassifier(1, constraint="shared")
    good = MixtureClassifier(3, kernel="logistic", constraint="separate", n_init=1, tol=1e-3)
    fitted = MixtureClassifierCV([poor, good], cv=StratifiedKFold(2), n_jobs=2, random_state=0).fit(X, y)
    assert fitted.cv_results_["n_kernels"] == [1, 3]
    assert fitted.cv_results_["weight"][1] > 0.8
    assert "Logistic, Separate" in fitted.summary().partition("All the trials:")[2].splitlines()[3]
    save(fitted, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), fitted.predict_proba(X))


def test_it_takes_a_table_with_gaps_unlabelled_rows_and_a_rare_class(tmp_path):
    table, y = mixed_table(120)
    y[::7], y[1] = "?", "yak"
    fitted = MixtureClassifierCV(unlabeled="?", random_state=0).fit(
        table.assign(rare=[1.0] + [np.nan] * 119), y
    )
    assert fitted.classes_.tolist() == ["cat", "dog", "yak", "émeu"]
    save(fitted, tmp_path / "model")
    table, y = mixed_table(seed=1)
    assert load(tmp_path / "model").score(table.assign(rare=2.0), y) > 0.75


def test_a_class_prior_acts_by_bayes_rule():
    X, y = three_classes(100)
    plain, tilted = (
        MixtureClassifierCV(class_prior=p, random_state=0).fit(X, y) for p in (None, [0.8, 0.1, 0.1])
    )
    odds = plain.predict_proba(X) / np.bincount(y) * [0.8, 0.1, 0.1]
    np.testing.assert_allclose(tilted.predict_proba(X), odds / odds.sum(axis=1, keepdims=True))


def test_wide_data():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 1000)) + 0.5 * y[:, None]
    assert MixtureClassifierCV(random_state=0).fit(X[:40], y[:40]).score(X[40:], y[40:]) == 1


def test_dask_input():
    X, y = problem("B", 600)
    fitted = MixtureClassifierCV(random_state=0).fit(da.from_array(X, 300), y)
    assert 1 - fitted.score(X, y) < bayes_error("B", X, y) + 0.02


@pytest.mark.parametrize("candidates", [[], ["full"], [("log", MixtureClassifier())], MixtureClassifier()])
def test_bad_candidates(candidates):
    with pytest.raises(ValueError, match="candidates must list"):
        MixtureClassifierCV(candidates).fit(*three_classes())
