"""Starts that escape poor optima, and one numbering for the kernels."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from tests.helpers import FAMILIES, groups
from zmixfw import Mixture, MixtureClassifier, MixtureModel
from zmixfw.constraints import FixedZ, Shared
from zmixfw.kernels import FullGaussian


@pytest.mark.parametrize(
    ("seed", "kernel", "centres", "n_rows", "n_far"),
    [
        (0, "full", [[0, 0]], 1_000_000, 100),
        (1, "diagonal", [[0, 0], [10, 0], [0, 10]], 100_000, 30),
        (2, "full", [[0, 0], [60, 60]], 150_000, 30),
        (3, "student-t", [[0, 0], [6, 0]], 500, 12),
        (4, "spherical", [[0, 0], [6, 0]], 100, 6),
    ],
)
def test_a_small_distant_group_is_found(seed, kernel, centres, n_rows, n_far):
    X = groups(centres, n_rows, seed)[0]
    X[:n_far] += 30
    labels = Mixture(len(centres) + 1, kernel=kernel, random_state=seed).fit_predict(X)
    np.testing.assert_array_equal(np.flatnonzero(labels == labels[0]), np.arange(n_far))


@pytest.mark.parametrize("seed", range(8))
def test_no_collapsed_kernel_without_a_prior(seed):
    X = load_iris().data
    fitted = Mixture(3, kernel=FullGaussian(prior_strength=0), random_state=seed).fit(X)
    assert 150 * fitted.score(X) == pytest.approx(-180.19, abs=0.01)  # mclust's figure


@pytest.mark.parametrize("seed", range(4))
def test_moves_mend_a_start_that_misses_a_cluster(seed):
    X, y = groups([[0, 0], [7, 0], [0, 7], [7, 7], [3e3, 0], [0, 5e3]], 100, seed)
    X[400:] += 300 * np.random.default_rng(seed).normal(size=(200, 2))
    assert adjusted_rand_score(y, Mixture(6, random_state=seed).fit_predict(X)) > 0.98


@pytest.mark.parametrize("kernel", FAMILIES)
def test_clusters_are_numbered_along_the_first_column(kernel):
    X, y = groups([[0, 9], [8, -9], [16, 0], [24, 30]], 60)
    for seed in range(5):
        np.testing.assert_array_equal(Mixture(4, kernel=kernel, random_state=seed).fit_predict(X), y)


@pytest.mark.parametrize("constraint", ["adaptive", "separate", "shared"])
def test_a_classifiers_kernels_are_numbered_by_class_first(constraint):
    centres = np.array([[10, 0], [30, 0], [0, 0], [20, 0]])
    X, y = groups(centres, 80)
    for seed in range(4):
        fitted = MixtureClassifier(4, constraint=constraint, random_state=seed).fit(X, y // 2)
        np.testing.assert_allclose(fitted.model_.params["means"], centres, atol=0.5)


def test_a_given_start_or_z_keeps_its_order():
    X, y = groups([[0], [9]], 80)
    start = MixtureModel("spherical", {"means": [[9], [0]], "variances": [1, 1]}, [0.5, 0.5])
    np.testing.assert_array_equal(Mixture(kernel="spherical", init=start).fit_predict(X), 1 - y)
    assert MixtureClassifier(constraint=FixedZ(z=[[0, 1], [1, 0]])).fit(X, y).z_.tolist() == [[0, 1], [1, 0]]


def test_a_scheme_that_tells_kernels_apart_keeps_its_order():
    class FirstIsLargest(Shared):
        def update(self, weights, counts):
            return np.array([[0.9, 0.9], [0.1, 0.1]])

    X = np.random.default_rng(0).normal(np.where(np.arange(200) < 20, 0, 9))[:, None]
    fitted = MixtureClassifier(2, constraint=FirstIsLargest(), random_state=0).fit(X, np.arange(200) % 2)
    assert fitted.model_.weights[0].tolist() == [0.9, 0.9]


@pytest.mark.parametrize("constraint", ["adaptive", "shared"])
def test_a_warm_start_regains_a_kernel_that_a_class_now_needs(constraint):
    X, y = groups([[0, 0], [30, 0]], 200)
    warm = MixtureClassifier(2, constraint=constraint, warm_start=True, random_state=0).fit(X, y)
    y[:50] = 1
    np.testing.assert_allclose(warm.fit(X, y).model_.weights, [[1, 0.2], [0, 0.8]], atol=1e-3)
