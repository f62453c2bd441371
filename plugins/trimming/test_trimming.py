import numpy as np
from scipy import stats
from zmixfw_trimming import Trimming

from zmixfw import Mixture, MixtureModel
from zmixfw.constraints import EigenvalueRatio
from zmixfw.kernels import FullGaussian, SphericalGaussian
from zmixfw.testing import parametrize_checks


@parametrize_checks(Trimming(), max_examples=3)
def test_property(check):
    check()


def test_a_ratio_of_one_matches_tclust_in_numpy():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, 1, (60, 2)), rng.normal(4, 1, (30, 2)), rng.uniform(-20, 20, (10, 2))])
    means, variance, weights = np.array([[1.0, 0.0], [2.0, 3.0]]), 1.0, np.array([0.5, 0.5])
    start = MixtureModel("full", {"means": means, "covariances": [np.eye(2)] * 2}, weights)
    fitted = Mixture(
        kernel=FullGaussian(prior_strength=0),
        constraint=EigenvalueRatio(max_ratio=1),
        trainer=Trimming(share=0.1),
        init=start,
    ).fit(X)
    # At a ratio of 1, the kernels are spheres with one pooled variance.
    for _ in range(30):
        joint = np.log(weights) + stats.norm(means, variance**0.5).logpdf(X[:, None]).sum(axis=2)
        kept = joint.max(axis=1).argsort()[10:]
        rows, labels = X[kept], joint[kept].argmax(axis=1)
        means = np.array([rows[labels == j].mean(axis=0) for j in range(2)])
        variance = np.mean((rows - means[labels]) ** 2)
        weights = np.bincount(labels) / 90
    np.testing.assert_allclose(fitted.model_.params["means"], means)
    np.testing.assert_allclose(fitted.model_.params["covariances"], [variance * np.eye(2)] * 2, atol=1e-9)
    np.testing.assert_allclose(fitted.model_.weights[:, 0], weights)
    np.testing.assert_allclose(fitted.history_[-1][-1], joint[kept].max(axis=1).sum())
    assert np.diff(fitted.history_[-1]).min() > -1e-9


def test_a_weight_of_two_is_cut_like_a_row_given_twice():
    X = np.array([[-1.0], [0.0], [1.0], [8.0]])
    weights = np.array([3, 2, 3, 2])
    mixture = Mixture(kernel=SphericalGaussian(prior_strength=0), trainer=Trimming(share=0.1), random_state=0)
    # A tenth of the weight is one of the two rows at 8, so nine rows that sum to 8 are left.
    weighted = mixture.fit(X, sample_weight=weights).model_
    repeated = mixture.fit(X.repeat(weights, axis=0)).model_
    np.testing.assert_allclose(weighted.params["means"], 8 / 9)
    np.testing.assert_allclose(repeated.params["means"], 8 / 9)


def test_random_starts_find_the_clusters_among_outliers():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(2, 95, 2)) + np.array([0, 8])[:, None, None]
    outliers = rng.normal(60, 10, (10, 2))
    fitted = Mixture(
        2,
        kernel=FullGaussian(prior_strength=0),
        constraint=EigenvalueRatio(max_ratio=12),
        trainer=Trimming(),
        init="random",
        random_state=0,
    ).fit(np.vstack([*clusters, outliers]))
    np.testing.assert_allclose(fitted.model_.params["means"], clusters.mean(axis=1))
