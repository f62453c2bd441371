"""Run each property of a part on generated examples."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np
from hypothesis.strategies import SearchStrategy

from zmixfw.compute.threads import hold_blas
from zmixfw.constraints import Constraint
from zmixfw.kernels import Kernel
from zmixfw.part import Part
from zmixfw.registry import resolve
from zmixfw.testing import backend_properties as backend
from zmixfw.testing import density_properties as density
from zmixfw.testing import draw_properties as draws
from zmixfw.testing import family_properties as family
from zmixfw.testing import fit_properties as fits
from zmixfw.testing import kernel_scheme_properties as on_kernels
from zmixfw.testing import scheme_properties as scheme
from zmixfw.testing.case import CannotJudge, Case
from zmixfw.testing.examples import Examples
from zmixfw.testing.strategies import DrawCluster
from zmixfw.trainers import Trainer

_COMMON = [
    fits.inputs_are_not_changed,
    fits.weights_equal_repetition,
    fits.objective_never_falls,
    fits.converged_fit_is_stationary,
    fits.z_model_is_stationary_when_shared,
    fits.clones_and_pickles,
]
PROPERTIES: dict[str, list[Callable[[Case], None]]] = {
    "kernel": [
        density.numbers_are_finite,
        density.density_is_accurate_far_out,
        density.density_is_normalised,
        density.censored_rows_have_their_tails,
        density.gradient_is_that_of_the_density,
        density.sampler_follows_density,
        density.missing_cells_are_integrated_out,
        density.filled_cells_are_typical,
        density.drawn_cells_follow_density,
        density.parameter_count_is_right,
        family.statistics_add_over_blocks,
        density.kernels_are_independent,
        family.domains_map_both_ways,
        family.start_follows_responsibilities,
        family.helpers_suit_the_rows,
        family.update_reaches_the_optimum,
        family.update_holds_in_many_columns,
        family.update_counts_the_prior,
        family.solver_holds_frozen_parameters,
        family.empty_kernels_do_no_harm,
        family.statistics_carry_over,
        family.slopes_are_the_gradient,
        *_COMMON,
    ],
    "constraint": [
        scheme.labels_are_only_names,
        fits.masked_weights_stay_zero,
        fits.weights_are_valid,
        scheme.updates_reach_their_optimum,
        scheme.empty_kernels_keep_weights_valid,
        scheme.weight_count_is_right,
        scheme.fits_can_go_on,
        on_kernels.proximal_step_is_the_optimum,
        on_kernels.kernels_keep_the_constraint,
        *_COMMON,
    ],
    "backend": [backend.passes_match_the_default, backend.predictions_match_the_default],
    "trainer": [
        fits.assignments_are_shares,
        fits.weights_are_valid,
        fits.masked_weights_stay_zero,
        fits.objective_is_reported_truly,
        fits.steps_make_progress,
        fits.phases_run_to_the_end,
        fits.frozen_parameters_stay,
        fits.fits_repeat_and_resume,
        on_kernels.kernels_keep_the_constraint,
        draws.draws_are_fresh_and_unbiased,
        *_COMMON,
    ],
}


class Outcome(NamedTuple):
    """How one check ended, and why if it did not pass.

    Example:
        >>> print(Outcome("slopes_are_the_gradient", "skipped", "the family defines no slopes"))
        skip  slopes_are_the_gradient: the family defines no slopes
    """

    name: str
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""

    def __str__(self) -> str:
        text = self.reason if self.status == "failed" else self.name + f": {self.reason}" * bool(self.reason)
        return {"passed": "ok    ", "failed": "FAIL  ", "skipped": "skip  "}[self.status] + text


@attrs.frozen(repr=False)
class Check:
    """One property of one part. `run()` gives its `Outcome`. Calling it does too, but raises if it fails.

    Example:
        >>> checks(resolve(Constraint, "shared"))[0]().status
        'passed'
    """

    holds: Callable[[Case], None]
    examples: Examples
    is_wanted: bool = True
    on_skip: Callable[[str], Any] | None = None

    @property
    def name(self) -> str:
        return self.holds.__name__

    @property
    def part(self) -> Part:
        return self.examples.part

    def __repr__(self) -> str:
        return f"{type(self.part).__name__}-{self.name}"

    def __call__(self) -> Outcome:
        if (outcome := self.run()).status == "failed":
            raise AssertionError(outcome.reason)
        if outcome.status == "skipped" and self.on_skip:
            self.on_skip(outcome.reason)
        return outcome

    def run(self) -> Outcome:
        """It fails if any example does, and is skipped if none could be judged."""
        if not self.is_wanted:
            return Outcome(self.name, "skipped", "on request")
        heading, reasons, case = f"{type(self.part).__name__} fails {self.name}", [], None
        try:
            with hold_blas(), np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                for case in (cases := self.examples.cases()):
                    try:
                        self.holds(case)
                    except CannotJudge as reason:
                        reasons.append(str(reason))
        except Exception as error:
            what = (
                error if isinstance(error, AssertionError) else f"it raised {type(error).__name__}: {error}"
            )
            details = f"\n  Usual cause: {self.holds.__doc__}\n  Smallest example: {case}" if case else ""
            return Outcome(self.name, "failed", f"{heading}: {what}{details}")
        if (overflows := self.examples.overflows) and self.holds is density.numbers_are_finite:
            return Outcome(
                self.name, "failed", f"{heading}: {overflows[0]}\n  Usual cause: {self.holds.__doc__}"
            )
        if overflows and not cases:
            return Outcome(self.name, "skipped", "the family's numbers are never finite")
        if not cases:
            return Outcome(
                self.name, "failed", f"{heading}: it refuses every example: {self.examples.refusals[0]}"
            )
        if len(reasons) < len(cases):
            return Outcome(self.name, "passed")
        return Outcome(self.name, "skipped", max(reasons, key=reasons.count))


def checks(
    part: Part,
    *,
    data: DrawCluster | SearchStrategy[Any] | None = None,
    kernel: Kernel | str | None = None,
    n_features: int | None = None,
    n_classes: int | None = None,
    classes: Sequence[Any] | None = None,
    skip: Collection[str] = (),
    max_examples: int = 10,
) -> list[Check]:
    """One `Check` for each property of a part of any kind. Examples are the same in every run.

    Args:
        part: An instance.
        data: A function of a NumPy `Generator` and a count that draws the rows (count, d) of one cluster.
            Or a Hypothesis strategy of such rows, or of `LabelledData`. Default: skewed clusters within the
            family's supports, some of them wide or large in scale.
        kernel: The family with which a part of another kind is tried. Default: Gaussians.
        n_features: The d of that default. Default: 1 to 3, and 12.
        n_classes: K. The classes are 0 to K − 1. Default: up to 4, as far as the part accepts.
        classes: Instead, the labels, for a scheme whose options name them.
        skip: Names of properties that the part does not claim.
        max_examples: Ordinary examples for each property. Each other situation gets a sixth. Default: 10.

    Example:
        >>> checks(resolve(Trainer, "em"))[0]
        EM-assignments_are_shares
    """
    part = resolve(type(part), part)
    properties = PROPERTIES[part.kind]
    if unknown := set(skip) - {holds.__name__ for holds in properties}:
        raise ValueError(
            f"skip names {sorted(unknown)}, but the properties are {[p.__name__ for p in properties]}."
        )
    family_used = None if kernel is None else resolve(Kernel, kernel)
    examples = Examples(
        part, data, family_used, n_features, n_classes if classes is None else classes, max_examples
    )
    return [Check(holds, examples, holds.__name__ not in skip) for holds in properties]


def check_kernel(kernel: Kernel | str, **options: Any) -> list[Outcome]:
    """Raise `AssertionError` at the first property that a family fails. For the options, see `checks`.

    Example:
        >>> sorted({outcome.status for outcome in check_kernel("uniform", max_examples=1)})
        ['passed', 'skipped']
    """
    return [check() for check in checks(resolve(Kernel, kernel), **options)]


def check_constraint(constraint: Constraint | str, **options: Any) -> list[Outcome]:
    """Raise `AssertionError` at the first property that a scheme fails. For the options, see `checks`.

    Example:
        >>> print(check_constraint("separate", max_examples=1)[0])
        ok    labels_are_only_names
    """
    return [check() for check in checks(resolve(Constraint, constraint), **options)]


def check_trainer(trainer: Trainer | str, **options: Any) -> list[Outcome]:
    """Raise `AssertionError` at the first property that a trainer fails. For the options, see `checks`.

    Example:
        >>> print(check_trainer("hard", max_examples=1)[0])
        ok    assignments_are_shares
    """
    return [check() for check in checks(resolve(Trainer, trainer), **options)]


def parametrize_checks(*parts: Part, **options: Any) -> Any:
    """A pytest decorator that gives one test for each part and property, through the argument `check`.

    Example:
        >>> @parametrize_checks(resolve(Kernel, "diagonal"))
        ... def test_family(check):
        ...     check()
    """
    import pytest

    found = [attrs.evolve(one, on_skip=pytest.skip) for part in parts for one in checks(part, **options)]
    return pytest.mark.parametrize("check", found, ids=repr)
