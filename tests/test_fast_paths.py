"""Truncated EM, compiled loops and early stops give what the plain routes give."""

import dask.array as da
import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import adjusted_rand_score

from tests.helpers import Logistic, assert_never_falls, assert_same_model, groups, three_classes, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureModel, load, save
from zmixfw.constraints import AdaptiveR, Dirichlet
from zmixfw.diagnostics import diagnose
from zmixfw.engine import Problem
from zmixfw.kernels import DiagonalGaussian, FullGaussian, Pool
from zmixfw.testing import parametrize_checks
from zmixfw.trainers import Truncated

STEPS = {"n_init": 1, "max_iter": 6, "tol": 0, "random_state": 0}


@parametrize_checks(Truncated(width=2), max_examples=3)
def test_truncated_em_passes_the_kit(check):
    check()


def test_with_room_for_every_kernel_it_is_em():
    X, y = three_classes()
    start = MixtureClassifier(5, constraint="shared", **STEPS).fit(X, y).model_
    short, plain = (
        MixtureClassifier(trainer=own, init=start, **STEPS).fit(X, y) for own in ("truncated", "em")
    )
    assert_same_model(short.model_, plain.model_)


@pytest.mark.parametrize(
    "kernel", ["diagonal", "student-t", "VEV", Logistic(), Pool(parts=[("uniform", 1)])], ids=str
)
def test_its_bound_rises_and_stays_below_the_likelihood(kernel):
    X, y = three_classes(900, 2)
    y = np.where(np.arange(900) % 4, y, -1)
    options = {"kernel": kernel, "trainer": Truncated(width=4), "unlabeled": -1, **STEPS}
    assert_never_falls(MixtureClassifier(20, constraint=AdaptiveR() & Dirichlet(), **options).fit(X, y))
    fitted = Mixture(20, kernel=kernel, trainer=Truncated(width=4), **STEPS).fit(X, sample_weight=y + 2)
    exact = fitted.score_samples(X) @ (y + 2) + fitted.model_.kernel.log_prior(fitted.model_.params).sum()
    assert exact - 0.3 * (y + 2).sum() < fitted.history_[0][-1] < exact


def test_it_runs_on_dask_and_resumes_from_a_file(tmp_path):
    X = three_classes(3000, 2)[0]
    mixture, kept = Mixture(30, kernel="diagonal", trainer=Truncated(width=5), **STEPS), []
    expected = mixture.fit(X, callback=lambda step: kept.append(step.checkpoint())).model_
    assert_same_model(mixture.fit(da.from_array(X, (700, 2))).model_, expected, 1e-8)
    save(kept[2], tmp_path / "model")
    assert_same_model(load(tmp_path / "model").resume(X).model_, expected)


def test_the_default_finds_hundreds_of_clusters_by_short_lists(monkeypatch):
    X, y = groups(10 * np.random.default_rng(0).normal(size=(200, 6)), 260)
    monkeypatch.setattr(Problem, "expect", None)  # no exact pass is needed
    assert adjusted_rand_score(y, Mixture(200, kernel="spherical", random_state=0).fit_predict(X)) > 0.98


@pytest.mark.parametrize("kernel", ["full", "student-t", "diagonal"])
@pytest.mark.parametrize(("share", "is_rounded"), [(0, False), (0.3, False), (0.5, True)])
def test_compiled_loops_agree_with_numpy(kernel, share, is_rounded, monkeypatch):
    pytest.importorskip("numba")
    X, y = three_classes(5000, 9)
    X, weights = with_gaps(X.round() if is_rounded else X, share) * np.geomspace(1e-6, 1e6, 9), y + 1
    mixture = Mixture(4, kernel=kernel, trainer="em", **STEPS | {"max_iter": 2})
    expected = mixture.fit(X, sample_weight=weights).score_samples(X)
    monkeypatch.setenv("ZMIXFW_NUMBA", "0")
    np.testing.assert_allclose(mixture.fit(X, sample_weight=weights).score_samples(X), expected, atol=1e-8)


@pytest.mark.parametrize("family", [FullGaussian, DiagonalGaussian])
def test_one_tight_distant_kernel_keeps_its_accuracy(family):
    X, y = groups([[0, 0], [9, 0], [50, 50]], 4000)
    X[y == 2] = 50 + 1e-5 * (X[y == 2] - 50)
    fitted = Mixture(kernel=family(prior_strength=0), init=y).fit(X)
    spread = fitted.model_.params[family.spread][2]
    np.testing.assert_allclose(
        spread.diagonal() if spread.ndim == 2 else spread, X[y == 2].var(axis=0), rtol=1e-8
    )


def test_spare_kernels_on_many_rows_do_not_crawl():
    X, y = groups([[0, 0], [3, 0]], 10_000)
    fitted = MixtureClassifier(6, random_state=0).fit(X, y)
    assert fitted.n_iter_ < 100
    assert fitted.score(X, y) == pytest.approx(stats.norm.cdf(1.5), abs=0.005)


@pytest.mark.parametrize(("n_rows", "gap", "seed"), [(2000, 2, 0), (30_000, 2, 1), (30_000, 1.5, 2)])
def test_a_slow_overlap_still_reaches_its_optimum(n_rows, gap, seed):
    x = np.random.default_rng(seed).normal(gap * (np.arange(n_rows) % 5 == 0))

    def loss(p):
        return -np.log(stats.norm(p[:2], abs(p[2:4])).pdf(x[:, None]) @ [p[4], 1 - p[4]]).sum()

    best = optimize.minimize(loss, [0, gap, 1, 1, 0.8], bounds=[(None, None)] * 4 + [(0.01, 0.99)]).fun
    fitted = Mixture(2, kernel=FullGaussian(prior_strength=0), random_state=seed).fit(x[:, None])
    assert fitted.score_samples(x[:, None]).sum() > -best - 0.05


def test_diagnosis_of_many_parameters_sees_a_wrong_one():
    X, y = three_classes(600, 20)
    model = MixtureClassifier(4, constraint="shared", random_state=0).fit(X, y).model_
    assert diagnose(MixtureClassifier(init=model).fit(X, y), X, y).own.kernels < 1e-3
    moved = MixtureModel(model.kernel, {**model.params, "means": model.params["means"] + 0.5}, model.weights)
    barely = MixtureClassifier(init=moved, trainer="gem", max_iter=1, tol=0).set_params(
        trainer__step_size=0.01
    )
    assert diagnose(barely.fit(X, y), X, y).own.kernels > 0.05


def test_a_few_rows_get_what_many_do():
    X, y = three_classes()
    fitted, X = MixtureClassifier(random_state=0).fit(X, y), np.vstack([[[1e9, 0, 0]], X])
    for method in (fitted.predict, fitted.predict_proba, fitted.score_samples):
        np.testing.assert_allclose(method(X[:3]), method(X)[:3])
