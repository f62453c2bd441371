"""Diagnostics, the split trainer and the prior on sharing."""

import numpy as np
import pytest
from scipy import stats

from tests.helpers import bayes_error, blobs, problem, three_classes
from zmixfw import Mixture, MixtureClassifier
from zmixfw.constraints import APRBF, BayesianSharing
from zmixfw.diagnostics import diagnose, sharing_summary
from zmixfw.kernels import SphericalGaussian
from zmixfw.trainers import Split


def shared(name, n_rows, **options):
    X, y = problem(name, n_rows)
    defaults = {
        "n_kernels": 2,
        "kernel": "spherical",
        "constraint": "shared",
        "init": "kmeans",
        "n_init": 1,
        "random_state": 0,
    }
    return MixtureClassifier(**defaults | options).fit(X, y), X, y


def by_place(fitted, values):
    return np.asarray(values)[fitted.model_.params["means"][:, 0].argsort()].tolist()


@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize("form", ["spherical", "full", "tied", "student-t"])
@pytest.mark.parametrize(("name", "types"), [("A", [1, 1]), ("B", [1, 2])])
def test_types(name, types, form, n_rows):
    fitted, X, y = shared(name, n_rows, kernel=form)
    assert by_place(fitted, diagnose(fitted, X, y).types) == types


def test_the_statistic_is_a_likelihood_ratio():
    X, y = problem("B", 500)
    found = diagnose(MixtureClassifier(1, kernel=SphericalGaussian(prior_strength=0)).fit(X, y), X, y)

    def best(rows):
        return stats.norm(rows.mean(axis=0), np.sqrt(rows.var(axis=0).mean())).logpdf(rows).sum()

    np.testing.assert_allclose(found.statistic, 2 * (best(X[y == 0]) + best(X[y == 1]) - best(X)))
    assert found.dof.tolist() == [3]


@pytest.mark.parametrize(
    ("constraint", "is_z_model"), [("separate", True), ("adaptive", True), (APRBF(lam=0.3), False)]
)
def test_residuals(constraint, is_z_model):
    X, y = problem("A", 1000)
    found = diagnose(MixtureClassifier(2, constraint=constraint, tol=1e-11, random_state=0).fit(X, y), X, y)
    assert max(found.own) < 1e-5
    assert max(found.shared) < 1e-5 if is_z_model else max(found.shared) > 1e-3
    assert "shared model" in str(found)


def test_an_unfinished_fit_has_residuals():
    X = three_classes()[0]
    assert (
        diagnose(Mixture(3, init="random", n_init=1, max_iter=1, tol=0, random_state=0).fit(X), X).own.kernels
        > 1e-2
    )


def test_the_summary_names_the_sharing_classes():
    X, y = problem("C", 3000)
    fitted = MixtureClassifier(3, random_state=0).fit(X, np.array(["one", "two"])[y])
    left, middle, right = by_place(fitted, sharing_summary(fitted).splitlines()[1:])
    assert left.endswith("'two' 100%")
    assert middle.endswith("'one' 100%")
    assert "'one'" in right
    assert "'two'" in right


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("start", [{}, {"init": "auto", "n_init": 8}, {"constraint": "separate"}], ids=str)
@pytest.mark.parametrize("form", ["spherical", "full"])
def test_splitting_reaches_the_bayes_error(form, start, seed):
    fitted, *_ = shared("B", 3000, kernel=form, trainer=Split(max_kernels=3), random_state=seed, **start)
    X, y = problem("B", 20_000, seed=1)
    assert 1 - fitted.score(X, y) < bayes_error("B", X, y) + 0.01
    assert fitted.model_.n_kernels == 3


def test_children_know_their_parent():
    fitted, *_ = shared("B", 3000, trainer="split")
    left, middle, right = by_place(fitted, fitted.model_.parents)
    assert left != middle == right


def test_without_room_the_kernel_goes_to_one_class():
    fitted, X, y = shared("B", 3000, trainer=Split(max_kernels=2))
    assert by_place(fitted, fitted.z_[:, 0]) == [1, 0]
    assert 1 - fitted.score(X, y) < 0.1  # the published error of separate mixtures is 7%


def test_a_real_overlap_is_not_split():
    fitted = MixtureClassifier(3, trainer="split", random_state=0).fit(*problem("C", 3000))
    assert fitted.z_[fitted.model_.params["means"][:, 0] > 6].tolist() == [[1, 1]]


def test_a_stronger_prior_shares_less():
    plain, X, _ = shared("B", 2000)
    fits = [
        shared("B", 2000, constraint=BayesianSharing(strength=strength))[0] for strength in (0, 500, 5000)
    ]
    np.testing.assert_allclose(fits[0].predict_proba(X), plain.predict_proba(X), atol=1e-6)
    borrowed = [by_place(fitted, fitted.model_.weights)[1][0] for fitted in fits]
    assert borrowed[0] > 1.2 * borrowed[1] > 2 * borrowed[2]


def test_auto_chooses_by_bic():
    X = np.vstack([blobs()[0], blobs(seed=1)[0] + [0, 20]])
    fitted = Mixture("auto", kernel="full", criterion="bic", random_state=0).fit(X)
    table = fitted.bic_table_
    assert fitted.model_.n_kernels == 4
    assert table["n_kernels"].tolist()[:5] == [1, 2, 3, 4, 5]
    assert table["bic"].min() == pytest.approx(fitted.bic(X))
    assert not hasattr(fitted.set_params(n_kernels=2).fit(X), "bic_table_")
