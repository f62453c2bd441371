import numpy as np
import pytest
from zmixfw_groups import Groups

from zmixfw import MixtureClassifier
from zmixfw.testing import parametrize_checks

X, y = np.random.default_rng(0).normal(size=(90, 2)), np.repeat(["cat", "dog", "lynx"], 30)


@parametrize_checks(Groups(), Groups(groups=[[0, 2]]))
def test_property(check):
    check()


def test_kernels_are_shared_within_a_group_only():
    fitted = MixtureClassifier(3, constraint=Groups(groups=[["cat", "lynx"]]), random_state=0).fit(X, y)
    assert sorted(fitted.z_.tolist()) == [[0, 1, 0], [1, 0, 1], [1, 0, 1]]


def test_an_unknown_label_is_named():
    with pytest.raises(ValueError, match="lion"):
        MixtureClassifier(3, constraint=Groups(groups=[["cat", "lion"]])).fit(X, y)
