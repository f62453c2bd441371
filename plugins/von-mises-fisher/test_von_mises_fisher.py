import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize
from zmixfw_von_mises_fisher import VonMisesFisher, log_bessel

from zmixfw import Mixture
from zmixfw.testing import parametrize_checks


@parametrize_checks(VonMisesFisher())
def test_property(check):
    check()


def test_one_kernel_is_scipys_fit():
    X = stats.vonmises_fisher([0.6, 0, 0.8], 12).rvs(500, random_state=0)
    fitted, peer = Mixture(kernel=VonMisesFisher(prior_strength=0)).fit(X), stats.vonmises_fisher.fit(X)
    np.testing.assert_allclose(fitted.score_samples(X), stats.vonmises_fisher(*peer).logpdf(X), atol=1e-6)


def test_the_bessel_function_is_right_where_it_underflows():
    k, order, x = np.arange(200), 383.0, 20.0
    series = (2 * k + order) * np.log(x / 2) - special.gammaln(k + 1) - special.gammaln(k + order + 1)
    assert log_bessel(order, np.array([x])) == pytest.approx(special.logsumexp(series), abs=1e-6)


def test_embeddings_of_768_columns_are_clustered():
    rng, topics = np.random.default_rng(0), np.arange(600) % 4
    X = normalize(0.5 * rng.normal(size=(4, 768))[topics] + rng.normal(size=(600, 768))).astype(np.float32)
    assert (
        adjusted_rand_score(topics, Mixture(4, kernel=VonMisesFisher(), random_state=0).fit_predict(X)) == 1
    )


def test_a_row_off_the_sphere_is_refused():
    with pytest.raises(ValueError, match="length 2"):
        Mixture(kernel=VonMisesFisher()).fit([[1, 0], [0, 1], [0, 2]])
