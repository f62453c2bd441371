"""What a user gives to a part holds when another part wraps it, and on large data."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import groups
from zmixfw import Mixture, MixtureClassifier
from zmixfw.constraints import Covariates
from zmixfw.init import split_merge
from zmixfw.kernels import Transformed
from zmixfw.trainers import Discriminative, LambdaAveraging, Split

SPARSE = Discriminative(sparsity=0.07)


def test_a_move_on_many_rows_starts_from_all_of_each_class(monkeypatch):
    seen, original = [], split_merge.with_worst_rows

    def watched(*arguments):
        seen.append(original(*arguments))
        return seen[-1]

    monkeypatch.setattr("zmixfw.init.starts.with_worst_rows", watched)
    X, centres = groups([[0, 0], [6, 0], [0, 6], [6, 6]], 6000)
    MixtureClassifier(4, constraint="shared", random_state=0).fit(X, centres % 2)
    assert {len(survey.runs) for survey in seen} == {2}


def test_the_sparse_classifier_is_not_lost_in_a_wrapper():
    X, y = groups([[0, 0], [2, 2]], 100)
    options = {"kernel": "log-spline", "constraint": "aprbf", "tol": 1e-2, "random_state": 0}
    alone, wrapped = (
        MixtureClassifier(2, trainer=trainer, **options).fit(X, y)
        for trainer in (SPARSE, Split(trainer=SPARSE, max_kernels=2))
    )
    np.testing.assert_allclose(wrapped.predict_proba(X), alone.predict_proba(X), atol=1e-4)
    with pytest.raises(ValueError, match="sparsity"):
        MixtureClassifier(2, trainer=LambdaAveraging(trainer=SPARSE), **options).fit(X, y)


@pytest.mark.parametrize("column", ["b", 1, np.int64(1)])
def test_an_option_takes_a_column_by_name_or_place(column):
    X = pd.DataFrame(groups([[0, 0], [5, 5]], 100)[0], columns=["a", "b"])
    tripled = Mixture(kernel=Transformed(knots={column: [[0, 1], [0, 3]]})).fit(X)
    np.testing.assert_allclose(tripled.model_.params["means"][0], X.mean() * [1, 3], rtol=1e-3)
    gated = Mixture(2, constraint=Covariates(columns=column), random_state=0).fit(X)
    assert gated.model_.params["logit_slopes"].shape == (2, 1)


def test_knots_for_an_unknown_column_are_refused():
    with pytest.raises(ValueError, match="'age'"):
        Mixture(kernel=Transformed(knots={"age": [[0, 1], [0, 3]]})).fit(groups([[0, 0]], 50)[0])
