import numpy as np
from scipy import stats
from zmixfw_skew_normal import SkewNormal

from zmixfw import Mixture
from zmixfw.testing import parametrize_checks


@parametrize_checks(SkewNormal(), max_examples=5)
def test_property(check):
    check()


def test_gem_reaches_scipys_maximum_likelihood():
    x = stats.skewnorm(4, 10, 3).rvs(5000, random_state=0)
    fitted = Mixture(kernel=SkewNormal(), trainer="gem", tol=1e-8).fit(x[:, None])
    found = [fitted.model_.params[name].item() for name in ("shapes", "locations", "scales")]
    np.testing.assert_allclose(found, stats.skewnorm.fit(x), rtol=0.01)
