import numpy as np
from scipy import stats
from zmixfw_annealing import Annealing, Tempered

from zmixfw import Mixture, MixtureModel
from zmixfw.kernels import SphericalGaussian
from zmixfw.testing import parametrize_checks


@parametrize_checks(Annealing(), Tempered(beta=0.5), max_examples=5)
def test_property(check):
    check()


def test_the_first_run_raises_the_stated_objective():
    X = np.random.default_rng(0).normal(size=(50, 1))
    start = MixtureModel("spherical", {"means": [[-1], [1]], "variances": [1, 1]}, [0.3, 0.7])
    fitted = Mixture(
        kernel=SphericalGaussian(prior_strength=0), trainer=Annealing(betas=[0.5]), init=start
    ).fit(X)
    joint = stats.norm([-1, 1]).pdf(X) * [0.3, 0.7]
    np.testing.assert_allclose(fitted.history_[0][0], 2 * np.log(np.sqrt(joint).sum(axis=1)).sum())
    assert fitted.converged_
