import numpy as np
import pytest

from zmixfw.compute.compiled import allow_compiling

allow_compiling()  # so that every run takes the same routes, whatever Numba's cache holds


@pytest.fixture(autouse=True)
def seeded():
    """An estimator with no `random_state` draws from NumPy's global generator, in examples too."""
    np.random.seed(0)  # noqa: NPY002
