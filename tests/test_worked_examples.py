"""Published results, and agreement with scikit-learn."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer
from sklearn.mixture import GaussianMixture

from tests.helpers import FORMS, Logistic, covariances, gaussian_log_densities, problem, public, three_classes
from zmixfw import Mixture, MixtureClassifier, MixtureModel
from zmixfw.constraints import APRBF, Separate
from zmixfw.kernels import Kernel, SphericalGaussian
from zmixfw.registry import resolve
from zmixfw.trainers import LambdaAveraging

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def without_prior(form):
    return resolve(Kernel, form).replace(prior_strength=0)


@pytest.mark.parametrize(
    ("name", "n_kernels", "constraint", "published", "margin"),
    [
        # The published errors come from small test sets. In A and B, sharing gives the prior's 30%.
        ("A", 2, "shared", 27, 4),
        ("A", 2, "separate", 32.2, 2),
        ("B", 2, "shared", 26.1, 5),
        ("B", 2, "separate", 7, 2),
        ("C", 3, "shared", 33.33, 2),
        ("C", 3, Separate(sizes=[1, 2]), 24.33, 2),
        ("C", 3, Separate(sizes=[2, 1]), 34, 2),
        ("C", 3, "adaptive", 21.67, 2),
    ],
)
def test_two_class_problems(name, n_kernels, constraint, published, margin):
    # The source's rows are likelihood optima, as from one k-means start. Our choice of starts does better.
    start = {} if constraint == "adaptive" else {"init": "kmeans", "n_init": 1}
    classifier = MixtureClassifier(
        n_kernels, kernel=without_prior("spherical"), constraint=constraint, random_state=0, **start
    )
    error = 100 * (1 - classifier.fit(*problem(name, 20_000)).score(*problem(name, 20_000, seed=1)))
    assert error == pytest.approx(published, abs=margin)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("form", ["spherical", "full"])
def test_defaults_solve_problem_c(form, seed):
    fitted = MixtureClassifier(3, kernel=form, random_state=seed).fit(*problem("C", 2000, seed))
    assert 1 - fitted.score(*problem("C", 20_000, seed=99)) < 0.225
    assert fitted.z_[fitted.model_.params["means"][:, 0].argsort()].tolist() == [[0, 1], [1, 0], [1, 1]]
    assert len(fitted.history_) == 2
    np.testing.assert_allclose(fitted.r_.sum(axis=1), 1)


def test_means_only_in_one_dimension():
    X = stats.norm([-4, 4], 2).ppf((np.arange(10_000)[:, None] + 0.5) / 10_000).reshape(-1, 1)
    start = MixtureModel("spherical", {"means": [[-2], [3]], "variances": [4, 4]}, [0.5, 0.5])
    assert start.kernel_posterior([[0.0]])[0, 0] == pytest.approx(0.651, abs=5e-4)
    options = {
        "kernel": "spherical",
        "trainer": "em",
        "init": start,
        "frozen": ["variances", "weights"],
        "tol": 0,
    }
    for steps, published in enumerate([(-3.74, 4.10), (-3.94, 4.07), (-3.97, 4.04), (-3.98, 4.03)], 1):
        means = Mixture(max_iter=steps, **options).fit(X).model_.params["means"]
        np.testing.assert_allclose(means.ravel(), published, atol=0.06)


@pytest.mark.parametrize("steps", [1, 2, 20])
def test_hard_em_is_lloyds_algorithm(steps):
    X = three_classes()[0]
    start = MixtureModel("spherical", {"means": X[:4], "variances": np.ones(4)}, np.full(4, 0.25))
    ours = Mixture(
        kernel="spherical", trainer="hard", init=start, frozen=["variances", "weights"], max_iter=steps, tol=0
    )
    lloyd = KMeans(4, init=X[:4], n_init=1, max_iter=steps, tol=0).fit(X)
    np.testing.assert_array_equal(ours.fit_predict(X), lloyd.labels_)
    np.testing.assert_allclose(ours.model_.params["means"], lloyd.cluster_centers_)


@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("form", FORMS)
def test_mixture_follows_gaussian_mixture(form, steps, d):
    X, y = three_classes(1500, d)
    means, weights = np.array([X[y == k].mean(axis=0) for k in range(3)]), np.array([0.2, 0.3, 0.5])
    unit = {"full": np.tile(np.eye(d), (3, 1, 1)), "diagonal": np.ones((3, d)), "spherical": np.ones(3)}
    spread = {"covariances": unit["full"]} if form in ("full", "tied") else {"variances": unit[form]}
    start = MixtureModel(form, {"means": means, **spread}, weights)
    ours = Mixture(kernel=without_prior(form), trainer="em", init=start, max_iter=steps, tol=0).fit(X)
    peer = GaussianMixture(
        3,
        covariance_type=form.replace("diagonal", "diag"),
        reg_covar=0,
        max_iter=steps,
        tol=0,
        means_init=means,
        weights_init=weights,
        precisions_init=unit.get(form, np.eye(d)),
    ).fit(X)
    assert ours.n_iter_ == steps
    np.testing.assert_allclose(ours.model_.params["means"], peer.means_, atol=1e-9)
    np.testing.assert_allclose(ours.model_.params[next(iter(spread))] - peer.covariances_, 0, atol=1e-9)
    for method in ("predict", "predict_proba", "score", "score_samples", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(peer, method)(X), rtol=1e-9, atol=1e-9)
    entropy = -np.log(peer.predict_proba(X).max(axis=1)).sum()
    assert ours.icl(X) == pytest.approx(peer.bic(X) + 2 * entropy)


@pytest.mark.parametrize(
    ("form", "errors"), [("spherical", 45), ("diagonal", 25), ("tied", 38), ("full", 21)]
)
def test_mclusts_breast_cancer_errors(form, errors):
    X, y = load_breast_cancer(return_X_y=True)
    fitted = MixtureClassifier(2, kernel=without_prior(form), constraint="separate").fit(X[:, [1, 23, 24]], y)
    assert (fitted.predict(X[:, [1, 23, 24]]) != y).sum() == errors


def test_mclusts_old_faithful_fit():
    X = public("datasets/faithful").to_numpy()
    fitted = Mixture(3, kernel=without_prior("tied"), random_state=0).fit(X)
    assert -1126.326 <= fitted.score(X) * len(X) <= -1126.3
    assert fitted.n_parameters_ == 11


def test_one_step_matches_the_formulas():
    X, y = three_classes()
    params = {"means": X[:3], "variances": np.full(3, 4.0)}
    weights, r = np.array([[0.5, 0.2, 0.1], [0.3, 0.3, 0.1], [0.2, 0.5, 0.8]]), 0.25 + 0.25 * np.eye(3)
    kernel = SphericalGaussian(prior_strength=2, prior_scale=5.0)
    options = {"trainer": "em", "init": MixtureModel("spherical", params, weights), "max_iter": 1, "tol": 0}
    model = MixtureClassifier(kernel=kernel, constraint=APRBF(lam=0.5), **options).fit(X, y).model_
    resp = special.softmax(gaussian_log_densities(params, X) + np.log(r * weights).T[y], axis=1)
    means = resp.T @ X / resp.sum(axis=0)[:, None]
    scatter = (resp * ((X[:, None] - means) ** 2).mean(axis=2)).sum(axis=0)
    np.testing.assert_allclose(model.params["means"], means)
    np.testing.assert_allclose(model.params["variances"], (scatter + 2 * 5) / (resp.sum(axis=0) + 2))
    np.testing.assert_allclose(model.weights, resp.T @ np.eye(3)[y] / np.bincount(y))


def test_predictions_use_the_weights_and_not_r():
    X, y = three_classes()
    fitted = MixtureClassifier(5, constraint=APRBF(lam=0.1), class_prior=[0.6, 0.3, 0.1], random_state=0).fit(
        X, y
    )
    joint = np.exp(gaussian_log_densities(fitted.model_.params, X)) @ fitted.model_.weights * [0.6, 0.3, 0.1]
    np.testing.assert_allclose(fitted.score_samples(X), np.log(joint.sum(axis=1)))
    np.testing.assert_allclose(fitted.predict_proba(X), joint / joint.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fitted.predict_log_proba(X), np.log(joint / joint.sum(1)[:, None]), atol=1e-12)
    loss = -2 * np.log(joint[np.arange(300), y]).sum()
    assert fitted.bic(X, y) == pytest.approx(loss + fitted.n_parameters_ * np.log(300))


def test_lambda_averaging_averages_class_densities():
    X, y = three_classes()
    options = {"n_kernels": 4, "random_state": 0}
    averaged = MixtureClassifier(constraint="aprbf", trainer=LambdaAveraging(lams=[0, 0.4]), **options).fit(
        X, y
    )
    models = [MixtureClassifier(constraint=APRBF(lam=lam), **options).fit(X, y).model_ for lam in (0, 0.4)]
    joint = np.mean(
        [np.exp(gaussian_log_densities(m.params, X)) @ m.weights for m in models], axis=0
    ) * np.bincount(y)
    np.testing.assert_allclose(
        averaged.predict_proba(X), joint / joint.sum(axis=1, keepdims=True), atol=1e-12
    )
    assert (averaged.model_.n_kernels, len(averaged.history_)) == (8, 2)


def test_gem_takes_a_shorter_step_to_the_same_optimum():
    X = three_classes()[0]
    start = MixtureModel("full", {"means": np.zeros((1, 3)), "covariances": [np.eye(3)]}, [1])
    options = {"kernel": without_prior("full"), "trainer": "gem", "init": start}
    np.testing.assert_allclose(
        Mixture(max_iter=1, **options).fit(X).model_.params["means"][0], 0.7 * X.mean(0)
    )
    final = Mixture(tol=1e-10, **options).fit(X).model_.params
    np.testing.assert_allclose(covariances(final)[0], np.cov(X.T, bias=True), rtol=1e-4)


@pytest.mark.parametrize("trainer", ["gem", "em", "squarem"])
def test_a_density_alone_reaches_scipys_estimate(trainer):
    x = stats.logistic(5, 3).rvs(3000, random_state=0)
    params = Mixture(kernel=Logistic(), trainer=trainer, tol=1e-9).fit(x[:, None]).model_.params
    np.testing.assert_allclose(
        [params["centres"].item(), params["scales"].item()], stats.logistic.fit(x), rtol=1e-3
    )
