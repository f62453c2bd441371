import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded():
    """An estimator with no `random_state` draws from NumPy's global generator, in examples too."""
    np.random.seed(0)  # noqa: NPY002
