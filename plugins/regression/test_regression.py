import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from zmixfw_regression import Regression

from zmixfw import Mixture
from zmixfw.testing import parametrize_checks


@parametrize_checks(Regression())
def test_property(check):
    check()


def test_one_kernel_is_least_squares():
    X = np.random.default_rng(0).normal(1000, size=(80, 3))
    fitted, peer = Mixture(kernel=Regression()).fit(X), LinearRegression().fit(X[:, :2], X[:, 2])
    unknown = np.column_stack([X[:, :2], np.full(80, np.nan)])
    np.testing.assert_allclose(fitted.impute(unknown)[:, 2], peer.predict(X[:, :2]))


@pytest.mark.parametrize("seed", range(3))
def test_two_lines_that_cross_are_found(seed):
    rng = np.random.default_rng(seed)
    x, slopes = rng.uniform(-3, 3, 600), np.resize([-1, 2], 600)
    X = np.column_stack([x, 1 + slopes * x + 0.3 * rng.normal(size=600)])
    found = Mixture(2, kernel=Regression(), random_state=seed).fit(X).model_.params["coefficients"]
    np.testing.assert_allclose(found[found[:, 1].argsort()], [[1, -1], [1, 2]], atol=0.1)


def test_a_missing_covariate_is_refused():
    with pytest.raises(ValueError, match=r"Column 0.*conditional"):
        Mixture(kernel=Regression()).fit([[1, 2], [np.nan, 3], [2, 5]])
