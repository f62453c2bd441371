"""Every registered part passes the verification kit."""

import numpy as np
import pytest

from zmixfw import list_parts
from zmixfw.constraints import APRBF, AdaptiveR, Covariates, Dirichlet, FixedZ
from zmixfw.kernels import (
    Categorical,
    Contaminated,
    DiagonalGaussian,
    FactorAnalyser,
    FullGaussian,
    LogSpline,
    Pool,
    Product,
    StudentT,
)
from zmixfw.testing import checks, parametrize_checks

CLASSES = dict.fromkeys(entry.cls for entry in list_parts() if entry.provider == "zmixfw")
NEEDS_OPTIONS = {FixedZ: FixedZ(z=[[1, 0], [1, 1], [0, 1]]), Covariates: Covariates(columns=[0])}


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
        *checks(LogSpline(tied=True), max_examples=2),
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


def with_wild_cells(rng, n_rows):
    X = rng.normal(3 * rng.normal(size=2), size=(n_rows, 2))
    return np.where(rng.random(X.shape) < 0.03, rng.uniform(-500, 500, X.shape), X)


def with_a_rounded_column(rng, n_rows):
    X = rng.normal(3 * rng.normal(size=5), 2, (n_rows, 5))
    return np.column_stack([X[:, 0].round(), X[:, 1:]])


UNEVEN = {0: np.array([[-1.0, 0.5, 2.0], [0.5, 2.0, 0.0]])}


@pytest.mark.parametrize(
    "check",
    [
        *checks(Contaminated(rest="diagonal"), data=with_wild_cells, max_examples=3),
        *(
            check
            for family in (FullGaussian, DiagonalGaussian, StudentT, FactorAnalyser)
            for check in checks(
                family(steps=0.5, intervals=UNEVEN),
                data=with_a_rounded_column,
                max_examples=2,
            )
        ),
    ],
    ids=repr,
)
def test_wild_cells_and_uneven_intervals(check):
    check()
