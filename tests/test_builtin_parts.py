"""Every registered part passes the verification kit."""

import pytest

from zmixfw import list_parts
from zmixfw.constraints import APRBF, AdaptiveR, Dirichlet, FixedZ
from zmixfw.kernels import Categorical, FactorAnalyser, FullGaussian, Pool, Product, StudentT
from zmixfw.testing import checks, parametrize_checks

CLASSES = dict.fromkeys(entry.cls for entry in list_parts() if entry.provider == "zmixfw")
NEEDS_OPTIONS = {FixedZ: FixedZ(z=[[1, 0], [1, 1], [0, 1]])}


@parametrize_checks(*(NEEDS_OPTIONS.get(cls) or cls() for cls in CLASSES), max_examples=2)
def test_registered_part(check):
    check()


@pytest.mark.parametrize(
    "check",
    [
        *checks(FullGaussian(prior_strength=0), max_examples=4),
        *checks(Pool(parts=[("uniform", 1), ("tied", 1)], rest="diagonal"), max_examples=3),
        *checks(Product(parts=[(Pool(parts=[("uniform", 1)]), [1])]), n_features=3, max_examples=2),
        *checks(APRBF() & AdaptiveR() & Dirichlet(), max_examples=3),
        *checks(Categorical(tied=True), max_examples=2),
        *checks(StudentT(dof=3), max_examples=4),
        *checks(FactorAnalyser(n_factors=1, isotropic=True), n_features=3, max_examples=4),
        *checks(
            Product(parts=[("categorical", [0]), ("tied", [2])], rest="diagonal"),
            n_features=3,
            max_examples=4,
        ),
    ],
    ids=repr,
)
def test_part_with_options(check):
    check()
