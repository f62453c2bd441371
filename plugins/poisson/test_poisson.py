import numpy as np
import pytest
from scipy import stats
from zmixfw_poisson import Poisson

from zmixfw import Mixture
from zmixfw.testing import parametrize_checks


@parametrize_checks(Poisson())
def test_property(check):
    check()


def test_one_kernel_is_scipys_poisson_at_the_mean():
    X = np.random.default_rng(0).poisson([2, 30], size=(100, 2))
    fitted = Mixture(kernel=Poisson(prior_strength=0)).fit(X)
    np.testing.assert_allclose(fitted.score_samples(X), stats.poisson(X.mean(axis=0)).logpmf(X).sum(axis=1))


@pytest.mark.parametrize("cell", [-1, 0.5, np.nan])
def test_a_cell_that_is_no_count_is_refused(cell):
    with pytest.raises(ValueError, match="Column 1"):
        Mixture(kernel=Poisson()).fit([[1, 2], [3, cell]])
