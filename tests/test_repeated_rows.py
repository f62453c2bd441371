"""Rows that repeat by chance are evidence, and copies of a row are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.helpers import groups, public
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV

CLASSIFIERS = pytest.mark.parametrize("classifier", [MixtureClassifier, MixtureClassifierCV])


@CLASSIFIERS
@pytest.mark.parametrize("is_tallied", [False, True], ids=["a row each", "counts as weights"])
def test_not_everyone_on_the_titanic_died(classifier, is_tallied):
    X = public("datasets/Titanic")
    counts = X.pop("Freq")
    X, weights = (X, counts) if is_tallied else (X.loc[X.index.repeat(counts)], None)
    y = X.pop("Survived")
    # The commonest fate in each of the 14 groups is right for 1,740 of the 2,201 people: 79%.
    assert classifier(random_state=0).fit(X, y, weights).score(X, y, weights) > 0.77


@CLASSIFIERS
@pytest.mark.parametrize(("n_rows", "n_levels"), [(4000, 8), (30_000, 3), (12_000, 20)])
def test_each_level_gets_its_rate(classifier, n_rows, n_levels):
    rng, rates = np.random.default_rng(n_rows), np.linspace(0.05, 0.9, n_levels)
    codes = rng.integers(n_levels, size=n_rows)
    table, y = pd.DataFrame({"level": codes.astype(str)}), rng.random(n_rows) < rates[codes]
    found = classifier(random_state=0).fit(table, y).predict_proba(table)[:, 1]
    np.testing.assert_allclose(found, rates[codes], atol=4 * np.sqrt(0.25 * n_levels / n_rows))


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("n_flags", [1, 3, 6])
def test_flags_tell_the_class(n_flags, dtype):
    rng = np.random.default_rng(n_flags)
    flags = rng.random((5000, n_flags)) < 0.4
    truth = 1 / (1 + np.exp(1 - flags @ np.linspace(2, -1, n_flags)))
    table = pd.DataFrame(flags.astype(dtype))
    fitted = MixtureClassifier(random_state=0).fit(table, rng.random(5000) < truth)
    assert abs(fitted.predict_proba(table)[:, 1] - truth).mean() < 0.03


def test_copies_of_noise_are_not_learned():
    X, y = groups(np.zeros((2, 5)), 600)
    fitted = MixtureClassifier(random_state=0).fit(X[::10].repeat(30, axis=0), y[::10].repeat(30))
    assert abs(fitted.predict_proba(X) - 0.5).mean() < 0.1


@pytest.mark.parametrize("count", [2, "auto"])
@pytest.mark.parametrize("share", [0.1, 0.3])
@pytest.mark.parametrize(("seed", "n_rows"), list(enumerate([1000, 1000, 1000, 5000, 20_000])))
def test_a_cluster_of_few_values_has_not_collapsed(seed, n_rows, share, count):
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < share
    X = np.where(y, rng.poisson(rng.gamma(20, 4.5, n_rows)), rng.poisson(0.15, n_rows))[:, None]
    found = Mixture(count, random_state=seed).fit_predict(X)
    assert adjusted_rand_score(y, found) > 0.9
