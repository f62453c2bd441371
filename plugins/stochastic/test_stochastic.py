import numpy as np
from scipy import stats
from zmixfw_stochastic import StochasticEM, draw

from zmixfw import Mixture, MixtureModel
from zmixfw.testing import parametrize_checks


@parametrize_checks(StochasticEM(), max_examples=3)
def test_property(check):
    check()


def test_a_step_counts_whole_rows_with_the_mean_and_variance_of_the_posterior():
    X = np.random.default_rng(0).normal(size=(100, 1))
    start = MixtureModel("spherical", {"means": [[-1], [1]], "variances": [1, 1]}, [0.3, 0.7])
    counts = []
    for seed in range(100):
        mixture = Mixture(
            kernel="spherical", trainer=StochasticEM(), init=start, max_iter=1, random_state=seed
        )
        counts.append(len(X) * mixture.fit(X).model_.weights[0, 0])
    joint = stats.norm([-1, 1]).pdf(X) * [0.3, 0.7]
    posterior = joint[:, 0] / joint.sum(axis=1)
    # The count is a sum of independent Bernoulli draws.
    variance = np.sum(posterior * (1 - posterior))
    scores = (np.array(counts) - posterior.sum()) / np.sqrt(variance)
    np.testing.assert_allclose(counts, np.round(counts))
    assert abs(scores.mean()) < 0.35
    assert 0.75 < scores.std() < 1.25


def test_draws_do_not_depend_on_the_order_of_the_blocks():
    forwards = np.random.default_rng(0).normal(size=(4, 3, 50))
    backwards = forwards.copy()
    for block in forwards:
        draw(7, block)
    for block in backwards[::-1]:
        draw(7, block)
    np.testing.assert_array_equal(forwards, backwards)
