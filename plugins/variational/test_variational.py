import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import BayesianGaussianMixture
from zmixfw_variational import Variational

from zmixfw import Mixture
from zmixfw.constraints import EigenvalueRatio
from zmixfw.testing import parametrize_checks

X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [4, 1], [0, 5]], 100, axis=0)


@parametrize_checks(Variational(), max_examples=5)
def test_property(check):
    check()


@pytest.mark.parametrize("n_kernels", [3, 6])
def test_it_agrees_with_scikit_learn(n_kernels):
    peer = BayesianGaussianMixture(
        n_components=n_kernels,
        weight_concentration_prior_type="dirichlet_distribution",
        reg_covar=0,
        tol=1e-12,
        max_iter=5000,
        random_state=0,
    ).fit(X)
    model = Mixture(n_kernels, trainer=Variational(), tol=1e-12, random_state=0).fit(X).model_
    ours, theirs = model.weights[:, 0].argsort()[-3:], peer.weights_.argsort()[-3:]
    np.testing.assert_allclose(np.sort(model.weights[:, 0]), np.sort(peer.weights_), atol=1e-5)
    np.testing.assert_allclose(model.params["means"][ours], peer.means_[theirs], atol=1e-4)
    np.testing.assert_allclose(model.params["covariances"][ours], peer.covariances_[theirs], atol=1e-4)


def test_with_one_kernel_the_bound_is_the_evidence():
    x = X[:40, :1]
    joint = stats.multivariate_t(np.full(40, x.mean()), x.var(ddof=1) * (np.eye(40) + 1), df=1)
    fitted = Mixture(1, trainer=Variational()).fit(x)
    assert fitted.history_[0][-1] == pytest.approx(joint.logpdf(x.ravel()))


@pytest.mark.parametrize("kernel", ["diagonal", "tied"])
def test_another_family_is_refused(kernel):
    with pytest.raises(ValueError, match="full Gaussians"):
        Mixture(2, kernel=kernel, trainer=Variational()).fit(X)


def test_a_constraint_on_the_kernels_is_refused():
    with pytest.raises(ValueError, match="own prior on the kernels"):
        Mixture(2, constraint=EigenvalueRatio(), trainer=Variational()).fit(X)
