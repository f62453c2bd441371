"""Run each property of a part on generated examples."""

from collections.abc import Callable, Collection
from typing import Any

import attrs
import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException, Unsatisfiable

from zmixfw.compute.threads import hold_blas
from zmixfw.constraints import Constraint, FixedZ
from zmixfw.kernels import DiagonalGaussian, Kernel
from zmixfw.part import Part
from zmixfw.registry import resolve
from zmixfw.testing.case import Case
from zmixfw.testing.properties import PROPERTIES
from zmixfw.testing.strategies import DrawCluster, labelled_data, starting_models, z_matrices
from zmixfw.trainers import EM, Squarem, Trainer


class _AnyZ(FixedZ):
    """A fixed Z that trainers which vary `lam` accept too."""

    lam: float = 0.0


@attrs.frozen(repr=False)
class Check:
    """One property of one part. Call it to run it; it raises `AssertionError` on failure."""

    part: Part
    holds: Callable[[Case], None]
    cases: st.SearchStrategy[Case]
    max_examples: int

    @property
    def name(self) -> str:
        return self.holds.__name__

    def __repr__(self) -> str:
        return f"{type(self.part).__name__}-{self.name}"

    def __call__(self) -> None:
        failures: list[Case] = []

        @settings(
            max_examples=self.max_examples,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        @given(self.cases)
        def run(case: Case) -> None:
            try:
                self.holds(case)
            except HypothesisException:
                raise
            except Exception:
                failures.append(case)
                raise

        heading = f"{type(self.part).__name__} fails {self.name}"
        try:
            with hold_blas():
                run()
        except Unsatisfiable:
            raise AssertionError(f"{heading}: no example could be built, or no fit converged.") from None
        except Exception as error:
            example = f"\n  Smallest example: {failures[-1]}" if failures else ""
            if isinstance(error, AssertionError):
                raise AssertionError(
                    f"{heading}: {error}\n  Usual cause: {self.holds.__doc__}{example}"
                ) from error
            raise AssertionError(f"{heading}: it raised {type(error).__name__}: {error}{example}") from error


@st.composite
def _cases(
    draw: st.DrawFn,
    part: Part,
    trainer: Trainer,
    data: DrawCluster | None,
    n_features: int | None,
    n_classes: int | None,
) -> Case:
    kernel = part if isinstance(part, Kernel) else DiagonalGaussian()
    n_kernels = part.implied_n_kernels() if isinstance(part, Constraint) else None
    supports = None if data else kernel.supports(n_features or draw(st.integers(1, 3)))
    n_classes = n_classes or draw(st.integers(1, 3) if part is kernel else st.integers(2, 4))
    rows = draw(
        labelled_data(
            supports, cluster=data, n_classes=n_classes, n_clusters=n_kernels, missing=kernel.allows_missing
        )
    )
    if isinstance(part, Constraint):
        constraint = part
        try:
            assume(np.shape(part.init(rows.n_clusters, np.arange(n_classes)))[1] == n_classes)
        except ValueError:  # the scheme is for another number of classes
            assume(False)
    else:
        constraint = _AnyZ(z=draw(z_matrices(rows.n_clusters, n_classes)).tolist())
    trainer = part if isinstance(part, Trainer) else trainer
    return Case(part, constraint, trainer, rows, draw(starting_models(kernel, rows)))


def checks(
    part: Part,
    *,
    data: DrawCluster | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
    skip: Collection[str] = (),
    max_examples: int = 10,
) -> list[Check]:
    """One `Check` for each property of a kernel, constraint or trainer. Examples are the same in every run.

    Args:
        part: An instance.
        data: A function of a NumPy `Generator` and a count that draws the rows (count, d) of one cluster.
            Default: skewed clusters within the family's `support`.
        n_features: The d of that default. Default: 1 to 3.
        n_classes: K. The classes are 0 to K − 1. Default: up to 4, as far as the part accepts.
        skip: Names of properties that the part does not claim.
        max_examples: Examples for each property. Default: 10.
    """
    part = resolve(type(part), part)
    properties = PROPERTIES[part.kind]
    if unknown := set(skip) - {holds.__name__ for holds in properties}:
        raise ValueError(
            f"skip names {sorted(unknown)}, but the properties are {[p.__name__ for p in properties]}."
        )

    def check(holds: Callable[[Case], None]) -> Check:
        # Extrapolation reaches the optimum sooner, but its safeguard could hide an update that falls.
        trainer = Squarem() if "stationary" in holds.__name__ else EM()
        return Check(part, holds, _cases(part, trainer, data, n_features, n_classes), max_examples)

    return [check(holds) for holds in properties if holds.__name__ not in skip]


def _check_all(part: Part, options: dict[str, Any]) -> None:
    for check in checks(part, **options):
        check()


def check_kernel(kernel: Kernel | str, **options: Any) -> None:
    """Raise `AssertionError` at the first property that a family fails. For the options, see `checks`."""
    _check_all(resolve(Kernel, kernel), options)


def check_constraint(constraint: Constraint | str, **options: Any) -> None:
    """Raise `AssertionError` at the first property that a scheme fails. For the options, see `checks`."""
    _check_all(resolve(Constraint, constraint), options)


def check_trainer(trainer: Trainer | str, **options: Any) -> None:
    """Raise `AssertionError` at the first property that a trainer fails. For the options, see `checks`."""
    _check_all(resolve(Trainer, trainer), options)


def parametrize_checks(*parts: Part, **options: Any) -> Any:
    """A pytest decorator that gives one test for each part and property, through the argument `check`.

    Example:
        >>> @parametrize_checks(DiagonalGaussian())
        ... def test_family(check):
        ...     check()
    """
    import pytest

    return pytest.mark.parametrize(
        "check", [one for part in parts for one in checks(part, **options)], ids=repr
    )
