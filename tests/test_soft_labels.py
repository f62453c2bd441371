"""Partial, noisy and crowd labels."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from tests.helpers import assert_never_falls, assert_same_model, groups, three_classes
from zmixfw import MixtureClassifier, MixtureClassifierCV, load, save
from zmixfw.kernels import DiagonalGaussian

CONFUSION = np.array([[0.6, 0.3, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]])


def noisy(sizes=(600, 300, 100), seed=0):
    """Rows, their classes, and the likelihoods of one careless annotator's labels."""
    X, y = groups([[0, 0], [4, 0], [0, 4]], sizes, seed)
    draws = np.random.default_rng(seed + 1).random((len(y), 1))
    return X, y, CONFUSION.T[(draws > CONFUSION[y].cumsum(axis=1)).sum(axis=1)]


def partial(y, seed=0):
    """The true class and one other, with no telling which is which."""
    others = (y + np.random.default_rng(seed).integers(1, 3, len(y))) % 3
    return np.eye(3)[y] + np.eye(3)[others]


@pytest.mark.parametrize("n_kernels", [4, None])
def test_one_hot_rows_are_hard_labels_and_rows_of_ones_are_unlabelled(n_kernels):
    X, y = three_classes(150)
    y[::4] = -1
    hard = MixtureClassifier(n_kernels, unlabeled=-1, random_state=0).fit(X, y)
    soft = MixtureClassifier(n_kernels, random_state=0).fit(
        X, soft_labels=np.vstack([np.eye(3), np.ones(3)])[y]
    )
    assert_same_model(soft.model_, hard.model_, 0)


def test_nearly_hard_labels_give_nearly_that_model():
    X, y = three_classes()
    y[::4] = -1
    options = {"constraint": "aprbf", "init": "class-kmeans", "n_init": 1, "tol": 1e-11, "random_state": 0}
    hard = MixtureClassifier(3, unlabeled=-1, **options).fit(X, y)
    soft = MixtureClassifier(3, **options).fit(X, soft_labels=np.vstack([np.eye(3) + 1e-14, np.ones(3)])[y])
    assert_same_model(soft.model_, hard.model_, 1e-3)


def test_it_reaches_the_optimum_of_em_written_out_by_hand():
    X, y, Q = noisy()
    resp = np.eye(3)[y]
    for _ in range(500):
        prior, means = resp.mean(axis=0), resp.T @ X / resp.sum(axis=0)[:, None]
        variances = resp.T @ X**2 / resp.sum(axis=0)[:, None] - means**2
        resp = Q * prior * stats.norm(means, variances**0.5).pdf(X[:, None]).prod(axis=2)
        resp /= resp.sum(axis=1, keepdims=True)
    options = {"kernel": DiagonalGaussian(prior_strength=0), "constraint": "separate", "tol": 1e-10}
    fitted = MixtureClassifier(3, **options).fit(X, soft_labels=Q)
    assert_never_falls(fitted)
    np.testing.assert_allclose(fitted.model_.class_prior, prior, atol=3e-4)
    np.testing.assert_allclose(fitted.model_.params["means"], means, atol=1e-3)


@pytest.mark.parametrize(
    "classifier", [MixtureClassifier(), MixtureClassifier(4), MixtureClassifierCV()], ids=str
)
@pytest.mark.parametrize("kind", ["noisy", "partial"])
def test_default_settings_learn_the_true_classes(classifier, kind):
    X, y, Q = noisy((360, 180, 60))
    classifier.set_params(random_state=0).fit(X, soft_labels=Q if kind == "noisy" else partial(y))
    new, truth, _ = noisy(seed=5)
    assert classifier.score(new, truth) > 0.94  # Bayes' rule gets 97%
    assert log_loss(truth, classifier.predict_proba(new)) < 0.2


def test_weights_dask_and_a_checkpoint_give_the_same_model(tmp_path):
    X, _, Q = noisy((150, 100, 50))
    counts, fitted = np.arange(300) % 3, MixtureClassifier(3, n_init=2, random_state=0)
    expected = fitted.fit(X.repeat(counts, axis=0), soft_labels=Q.repeat(counts, axis=0)).model_
    assert_same_model(fitted.fit(X, sample_weight=counts, soft_labels=Q).model_, expected, 1e-6)
    lazy = da.from_array(X, (120, 2)), None, counts
    assert_same_model(fitted.fit(*lazy, soft_labels=da.from_array(Q, (70, 2))).model_, expected, 1e-6)
    save(
        fitted.fit(X, None, counts, soft_labels=Q, callback=lambda at: at.iteration == 2), tmp_path / "model"
    )
    assert_same_model(load(tmp_path / "model").resume(X, None, counts, soft_labels=Q).model_, expected, 1e-6)


def test_a_frame_or_y_names_the_classes_and_folds_slice_the_labels():
    X, y, Q = noisy()
    names = np.array(["pear", "apple", "fig"])
    fitted = MixtureClassifier(3, random_state=0).fit(X, soft_labels=pd.DataFrame(Q, columns=names))
    assert fitted.score(X, names[y]) > 0.95
    scores = cross_val_score(fitted, X, names[y], cv=2, params={"soft_labels": Q[:, names.argsort()]})
    assert scores.min() > 0.93


@pytest.mark.parametrize(
    ("Q", "words"),
    [
        ([[1, 0], [0, 0], [0, 1]], "all 0"),
        ([[1, 0], [-1, 2], [0, 1]], "not negative"),
        ([[1, 0], [np.nan, 1], [0, 1]], "finite"),
        ([[1, 0], [0, 1]], "soft_labels must have one entry for each"),
        ([0, 1, 1], "a column for each class"),
        (np.ones((3, 2)), "unlabelled"),
    ],
)
def test_bad_soft_labels_are_refused(Q, words):
    with pytest.raises(ValueError, match=words):
        MixtureClassifier(2).fit([[0.0], [1.0], [2.0]], soft_labels=Q)
