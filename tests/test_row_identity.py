"""Splitters, groups and weights refer to the user's rows, in the user's order."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit, cross_validate

from tests.helpers import groups
from zmixfw import MixtureClassifier, MixtureClassifierCV, load, save

ONE_EACH = [MixtureClassifier(2, constraint="separate")]
FORMS = {
    "array": lambda X: X,
    "dask array": lambda X: da.from_array(X, (len(X) // 3 + 5, -1)),
    "dask frame": lambda X: dd.from_pandas(pd.DataFrame(X), 4),
}


def shuffled(n_rows):
    X, y = groups([[0, 0], [6, 0]], n_rows // 2 + 1)
    order = np.random.default_rng(0).permutation(len(y))[:n_rows]
    return X[order], y[order]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_rows", [600, 20_001, 70_000])
@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(2)], ids=lambda cv: type(cv).__name__)
def test_a_splitter_sees_no_sorted_sample(cv, n_rows, form):
    X, y = shuffled(n_rows)
    assert MixtureClassifierCV(ONE_EACH, cv=cv).fit(FORMS[form](X), y).error_ < 0.01  # Φ(−3) is 0.0013


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_rows", [600, 50_000])
@pytest.mark.parametrize("as_pairs", [False, True])
def test_the_held_out_rows_are_the_named_ones(as_pairs, n_rows, form):
    X, y = shuffled(n_rows)
    tested, weights = np.arange(n_rows) % (n_rows // 40) == 3, np.ones(n_rows)
    wrong = np.flatnonzero(tested)[:10]
    X[tested, 0] = 6 * y[tested]
    y[wrong], weights[wrong] = 1 - y[wrong], 3
    cv = PredefinedSplit(tested - 1)
    fitted = MixtureClassifierCV(ONE_EACH, cv=list(cv.split()) if as_pairs else cv).fit(
        FORMS[form](X), y, weights
    )
    assert fitted.error_ == pytest.approx(30 / 60)


def patients(n_visits):
    """Visits resemble their patient, and the class is a coin toss for each patient."""
    rng = np.random.default_rng(0)
    X, patient = groups(40 * rng.normal(size=(40, 3)), n_visits)
    order = rng.permutation(len(X))
    return X[order], patient[order] % 2, np.array([f"p{i}" for i in patient[order]])


MEMORISER = [MixtureClassifier(40, kernel="spherical", constraint="separate", n_init=1, max_iter=2, tol=0)]


@pytest.mark.parametrize(("form", "n_visits"), [("array", 10), ("array", 600), ("dask array", 10)])
@pytest.mark.parametrize("cv", [None, GroupKFold(2)])
def test_groups_stay_together(cv, form, n_visits, tmp_path):
    X, y, patient = patients(n_visits)
    fitted = MixtureClassifierCV(MEMORISER, cv=cv, random_state=0).fit(FORMS[form](X), y, groups=patient)
    assert fitted.error_ > 0.25
    save(fitted, tmp_path / "model")
    assert repr(load(tmp_path / "model").cv) == repr(cv)
    assert fitted.set_params(cv=None).fit(FORMS[form](X), y).error_ < 0.05
    with pytest.raises(ValueError, match="groups must have shape"):
        fitted.fit(X, y, groups=patient[1:])


def test_groups_are_routed():
    X, y, patient = patients(10)
    with sklearn.config_context(enable_metadata_routing=True):
        tuned = MixtureClassifierCV(MEMORISER, cv=GroupKFold(2), random_state=0)
        found = cross_validate(
            tuned, X, y, cv=GroupKFold(2), params={"groups": patient}, return_estimator=True
        )
    assert min(fitted.error_ for fitted in found["estimator"]) > 0.2
