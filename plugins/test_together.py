"""Once installed, each plugin works by name, with every built-in part of the other two kinds."""

from itertools import product

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from zmixfw import MixtureClassifier, list_parts, load, save
from zmixfw.constraints import EqualWeights, FixedZ, Separate

PLUGINS = {"poisson": "kernel", "skew-normal": "kernel", "groups": "constraint", "annealing": "trainer"}
WITH_OWN_ROWS = ["von-mises-fisher", "regression", "variational", "stochastic", "trimming"]
PARTICULAR = ["covariates", "eigenvalue-ratio", "graphical-lasso", "ordered-means", "gating"]
y = np.arange(150) % 3
X = np.random.default_rng(0).poisson(np.array([[2, 20], [20, 2], [20, 20]])[y])


def built_in(kind):
    return [
        part.name
        for part in list_parts()
        if (part.kind, part.provider) == (kind, "zmixfw") and part.name not in PARTICULAR
    ]


@pytest.mark.parametrize("name", WITH_OWN_ROWS)
def test_the_others_are_found_by_name_and_save(name, tmp_path):
    rows = X + np.sin(np.arange(300)).reshape(X.shape)
    if name == "von-mises-fisher":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    if name == "regression":  # the classes must differ in the last column, given the first
        rows[:, 1] = rows[:, 1] - X[:, 1] + rows[:, 0] + 20 * y
    fitted = MixtureClassifier(
        3, tol=1e-3, **{"kernel" if name in WITH_OWN_ROWS[:2] else "trainer": name}
    ).fit(rows, y)
    save(fitted, tmp_path / "model")
    assert load(tmp_path / "model").score(rows, y) == fitted.score(rows, y) > 0.8


def combinations():
    """Each plugin meets every built-in part, in a few different companies."""
    for name, kind in PLUGINS.items():
        first, second = (other for other in ("kernel", "constraint", "trainer") if other != kind)
        for (i, a), (j, b) in product(enumerate(built_in(first)), enumerate(built_in(second))):
            options = {kind: name, first: a, second: b}
            # λ-averaging is defined only for a scheme with a λ.
            if options["trainer"] == "lambda-averaging":
                is_tried = options["constraint"] == "aprbf"
            else:
                is_tried = (i + j) % 3 == 0
            if is_tried and options["kernel"] != "uniform":
                yield pytest.param(options, id=" ".join(options.values()))


@pytest.mark.parametrize("options", list(combinations()))
def test_with_built_in_parts(options):
    if options["constraint"] == "fixed-z":
        options = options | {"constraint": FixedZ(z=[[1, 0, 0], [1, 1, 0], [0, 0, 1]])}
    if options["constraint"] == "equal-weights":
        options = options | {"constraint": Separate() & EqualWeights()}
    fitted = MixtureClassifier(3, n_init=2, max_iter=4, tol=0, random_state=0, **options).fit(X, y)
    assert fitted.score(X, y) > 0.9
    assert all(np.diff(history).min() > -1e-6 for history in fitted.history_)


@pytest.mark.parametrize("name", PLUGINS)
def test_in_worker_processes_and_in_a_file(name, tmp_path):
    classifier = MixtureClassifier(n_init=1, tol=1e-3, random_state=0, **{PLUGINS[name]: name})
    search = GridSearchCV(classifier, {"n_kernels": [3, 4]}, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.9
    save(search.best_estimator_, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), search.predict_proba(X))
