"""What the searches choose, and that what they report is true."""

import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, log_loss

from tests.helpers import groups, problem, public, three_classes
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, load, save
from zmixfw.kernels import FORMS, FullGaussian, Pool, Product, Tags, Uniform
from zmixfw.trainers import EM

rng_of = np.random.default_rng


def items(n_rows):
    """Ten answers about personality, cut into yes and no."""
    answers = public("psych/bfi").iloc[:n_rows, :10]
    return (answers > 3).astype(float).where(answers.notna())


@pytest.mark.parametrize(
    "make",
    [lambda: public("modeldata/credit_data")[:1200], lambda: items(2800), lambda: items(600)],
    ids=["credit", "items", "fewer items"],
)
def test_the_table_holds_finished_fits(make):
    X = make()
    fitted = Mixture("auto", random_state=0).fit(X)
    table = pd.DataFrame(fitted.bic_table_)
    assert table["converged"].all()
    assert (table.groupby("kernel")["log_likelihood"].diff().dropna() >= 0).all()
    (chosen,) = table[table["chosen"]].itertuples()
    assert (chosen.n_kernels, chosen.bic) == (fitted.n_kernels_, pytest.approx(fitted.bic(X)))
    assert {fitted.n_kernels_ - 1, fitted.n_kernels_ + 1} - {0} <= set(table["n_kernels"])


@pytest.mark.parametrize("seed", range(2))
def test_each_listed_model_is_as_good_as_when_fitted_alone(seed):
    X = groups([[0, 0], [5, 0], [0, 5], [6, 6]], 150, seed)[0]
    table = Mixture([1, 2, 4], kernel=["EEE", "VVV"], random_state=seed).fit(X).bic_table_
    assert len(table["bic"]) == 6
    for form, count, found in zip(table["kernel"], table["n_kernels"], table["bic"], strict=True):
        assert found < Mixture(count, kernel=form, random_state=seed).fit(X).bic(X) + 3


@pytest.mark.parametrize("n_rows", [2800, 1000])
def test_the_chosen_count_gives_the_same_kind_of_model_when_it_is_given(n_rows):
    X = items(n_rows)
    chosen = Mixture("auto", random_state=0).fit(X)
    given = Mixture(chosen.n_kernels_, random_state=0).fit(X)
    assert list(given.model_.params) == list(chosen.model_.params) == ["probabilities"]
    assert adjusted_rand_score(chosen.predict(X), given.predict(X)) > 0.8


@pytest.mark.parametrize(("n_rows", "d", "count"), [(1500, 768, 4), (1600, 256, 8), (600, 400, 1)])
def test_groups_of_embeddings(n_rows, d, count):
    centres = rng_of(d).normal(size=(count, d))
    X, y = groups(4 * centres / np.linalg.norm(centres, axis=1, keepdims=True), n_rows // count)
    fitted = Mixture("auto", max_kernels=12, random_state=0).fit(X)
    assert fitted.n_kernels_ == count
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.9


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 7), 25), ((2, 9), 20), ((1, 12), 30), ((5, 8), 25)], ids=str
)
def test_grids_of_groups(shape, size):
    X, y = groups(10 * np.array(list(np.ndindex(shape))), size, seed=size)
    fitted = Mixture("auto", random_state=size).fit(0.1 * X)
    assert (fitted.n_kernels_, adjusted_rand_score(y, fitted.predict(0.1 * X))) == (y.max() + 1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_many_overlapping_groups_of_one_shape(seed):
    # At small counts a flexible family covers several groups with each kernel, and must not end the search.
    ring = 4.5 * np.exp(2j * np.pi * np.arange(7) / 7)
    X = groups(np.column_stack([ring.real, ring.imag, np.zeros(7), np.zeros(7)]), 120, seed)[0]
    assert Mixture("auto", random_state=seed).fit(X * [1, 3, 0.5, 2]).n_kernels_ == 7


@pytest.mark.parametrize(("n_rows", "d", "seed"), [(3000, 100, 0), (1500, 40, 1)])
def test_gaussian_classes_get_a_small_model(n_rows, d, seed):
    X, y = groups(2.5 * np.eye(3, d), n_rows // 3, seed)
    test = groups(2.5 * np.eye(3, d), 2000, 99)
    fitted = MixtureClassifier(random_state=seed).fit(X, y)
    assert fitted.n_kernels_ <= 9
    assert fitted.score(*test) > LinearDiscriminantAnalysis().fit(X, y).score(*test) - 0.01


@pytest.mark.parametrize("option", [{"max_iter": 1001}, {"n_init": 9}, {"tol": 1e-4}], ids=str)
def test_a_limit_that_is_not_reached_changes_no_search(option):
    X, y = problem("C", 500)
    usual, changed = (MixtureClassifier(random_state=0, **given).fit(X, y) for given in ({}, option))
    assert changed.choice_.trials["candidate"] == usual.choice_.trials["candidate"]
    np.testing.assert_allclose(changed.predict_proba(X), usual.predict_proba(X), atol=1e-2)


def test_an_option_of_an_open_kernel_goes_to_every_family(tmp_path):
    X = load_iris().data
    fitted = Mixture("auto", criterion="bic", random_state=0).set_params(kernel__prior_strength=0).fit(X)
    # mclust's choice and its BIC.
    assert (type(fitted.choice_.kernel).__name__, fitted.n_kernels_) == ("VEV", 2)
    assert fitted.bic(X) == pytest.approx(561.73, abs=0.01)
    save(fitted, tmp_path / "model")
    assert load(tmp_path / "model").get_params()["kernel__prior_strength"] == 0
    listed = Mixture("auto", kernel=["EII", "VVV"]).set_params(kernel__prior_strength=2).fit(X)
    assert [kernel.prior_strength for kernel in listed.kernel] == [2, 2]
    assert type(Mixture(2).set_params(kernel__prior_strength=0).fit(X).model_.kernel) is FullGaussian
    classifier = MixtureClassifier(random_state=0).set_params(kernel__prior_strength=7).fit(*three_classes())
    assert any("Diagonal" in name and "strength=7" in name for name in classifier.choice_.trials["candidate"])


@pytest.mark.parametrize("estimator", [Mixture("auto", max_kernels=3), MixtureClassifier()], ids=str)
def test_the_search_takes_its_steps_with_the_users_trainer(estimator):
    counts = set()

    class Watched(EM):
        def step(self, problem, state):
            counts.add(len(state.counts))
            return super().step(problem, state)

    estimator.set_params(trainer=Watched(), random_state=0).fit(*problem("C", 200))
    assert len(counts) > 1


@pytest.mark.parametrize(("n_rows", "share", "seed"), [(300, 0.45, 0), (600, 0.2, 1), (150, 0.02, 2)])
def test_heavy_whole_weights_make_no_clusters(n_rows, share, seed):
    X, y = groups(8 * np.eye(3), n_rows // 3, seed)
    rng = rng_of(seed)
    weights = np.where(rng.random(n_rows) < share, rng.integers(50, 500, n_rows), 1)
    fitted = Mixture("auto", random_state=seed).fit(X, sample_weight=weights)
    assert fitted.n_kernels_ == 3
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.95


def test_rows_of_next_to_no_weight_make_no_cluster():
    X, y = groups(8 * np.eye(3), [100, 100, 400])
    assert Mixture("auto", random_state=0).fit(X, sample_weight=np.where(y == 2, 1e-9, 1)).n_kernels_ <= 2


@pytest.mark.parametrize("estimator", [MixtureClassifier(), MixtureClassifierCV(), Mixture("auto")], ids=str)
def test_any_joblib_backend(estimator):
    X, y = groups([[0, 0], [9, 9]], 30)
    with joblib.parallel_config(backend="multiprocessing"):
        assert adjusted_rand_score(y, estimator.fit(X, y).predict(X)) == 1


@pytest.mark.parametrize("n_rows", [6, 400])
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("estimator", [MixtureClassifier(), Mixture("auto")], ids=str)
def test_there_is_a_choice_for_yes_and_no_columns(estimator, d, n_rows):
    X = pd.DataFrame(np.array(["no", "yes"])[np.arange(n_rows)[:, None] // [1, 3][:d] % 2])
    assert "categorical" in str(estimator.fit(X, X[0] == "yes").choice_)


def test_converged_is_true_to_the_last_run():
    X, y = problem("C", 600)
    with pytest.warns(ConvergenceWarning):
        stopped = Mixture("auto", max_iter=1, tol=1e-12, random_state=0).fit(X)
    assert not stopped.converged_
    assert not stopped.bic_table_["converged"].all()
    # Two steps from k-means leave much to gain on overlapping kernels, and that is no cause for a warning.
    classifier = MixtureClassifier(kernel="full", constraint="shared", max_iter=2, random_state=0)
    with pytest.warns(ConvergenceWarning):
        assert not classifier.fit(X, y).converged_
    assert MixtureClassifier(trainer="squarem", random_state=0).fit(X, y).converged_


@pytest.mark.parametrize("seed", range(2))
def test_forms_without_a_prior_on_columns_of_few_values(seed):
    X = public("MASS/biopsy").dropna().iloc[:, 1:10]
    forms = [FORMS[name](prior_strength=0) for name in ("EVE", "VVE", "VEV")]
    fitted = Mixture("auto", max_kernels=6, kernel=forms, criterion="bic", random_state=seed).fit(X)
    assert fitted.bic(X) == pytest.approx(fitted.bic_table_["bic"][fitted.bic_table_["chosen"]].item())


def test_wild_cells_that_were_asked_for_stay():
    fitted = Mixture("auto", kernel="contaminated", max_kernels=3).fit(groups([[0, 0], [9, 9]], 100)[0])
    assert "wild" in fitted.model_.params


def test_a_choice_is_told_in_words():
    assert str(Mixture("auto", random_state=0).fit(load_iris().data).choice_).startswith(
        "2 clusters of Gaussians with full covariances of equal shape (VEV);"
    )
    for seed in range(3):
        assert not set("=×") & set(
            str(MixtureClassifier(random_state=0).fit(*three_classes(seed=seed)).choice_)
        )


@pytest.mark.parametrize(("n_rows", "seed"), [(740, 0), (740, 1), (2000, 2)])
def test_skewed_metrics_with_a_rare_class(n_rows, seed):
    rng = rng_of(seed)
    size = rng.normal(size=(n_rows + 5000, 1))
    logs = 2 + 1.2 * size + 0.5 * rng.normal(size=(len(size), 20))
    X, y = np.exp(logs).round(), rng.random(len(size)) < expit(-3.4 + 1.3 * size[:, 0])
    train, test = slice(n_rows), slice(n_rows, None)
    ours = MixtureClassifier(random_state=seed).fit(X[train], y[train]).predict_proba(X[test])
    peer = (
        LogisticRegression(max_iter=1000).fit(np.log1p(X[train]), y[train]).predict_proba(np.log1p(X[test]))
    )
    assert log_loss(y[test], ours) < 1.05 * log_loss(y[test], peer)


def test_tags_are_declared_once_and_combined():
    class Checked(FullGaussian):
        update_is_safe = False

    assert Checked().tags == Tags(allows_missing=True, update_is_safe=False)
    assert Pool(parts=[(Uniform(), 2)], rest=Checked()).tags == Checked().tags._replace(fewest_kernels=2)
    assert Product(rest=Uniform()).tags == Tags(
        allows_missing=True, allows_categories=True, is_background=True
    )


@pytest.mark.parametrize("estimator", [Mixture(3, n_init=1), MixtureClassifier(4, n_init=1)], ids=str)
def test_the_path_to_the_arithmetic_is_short(estimator, monkeypatch):
    from zmixfw.kernels.gaussian.moments import GaussianPass

    paths, complete = [], GaussianPass._complete

    def watched(*arguments):
        frame, path = sys._getframe(), [complete.__code__]
        while frame := frame.f_back:
            path += [frame.f_code] * frame.f_globals["__name__"].startswith("zmixfw")
        paths.append(path)
        return complete(*arguments)

    monkeypatch.setattr(GaussianPass, "_complete", watched)
    estimator.fit(*three_classes())
    assert max(map(len, paths)) <= 18, [code.co_qualname for code in max(paths, key=len)]
    assert all(len(set(path)) == len(path) for path in paths)
