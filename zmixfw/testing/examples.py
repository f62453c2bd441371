"""The examples on which a part is checked: ordinary ones, and some of each situation that hides faults."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from zmixfw.constraints import AdaptiveR, Constraint, Dirichlet, EigenvalueRatio, FixedZ, KernelConstraint
from zmixfw.constraints.restrictions import restrictions_of
from zmixfw.kernels import DiagonalGaussian, FullGaussian, Kernel
from zmixfw.part import Part
from zmixfw.testing.case import Case
from zmixfw.testing.strategies import DrawCluster, LabelledData, NotFinite, data_from, made_valid, start_from
from zmixfw.trainers import EM, Trainer

SITUATIONS = {
    "kernel": ("plain", "gaps", "wide", "large"),
    "constraint": ("plain", "unlabelled", "uneven"),
    "backend": ("plain", "gaps", "unlabelled"),
    "trainer": ("plain", "gaps", "unlabelled", "text labels", "sampled", "learned r", "prior", "uneven"),
}
SPARE_TRIES = 30  # for a part that takes only some numbers of classes, kernels or columns
WIDE, WIDE_FOR_ASCENT = 12, 6


class _AnyZ(FixedZ):
    """A fixed Z that trainers which vary `lam` accept too."""

    lam: float = 0.0


class _Refused(Exception):
    """The part says that it does not take this example."""


@attrs.frozen(eq=False, slots=False)
class Examples:
    """Makes the cases of one part, once, for all its properties. For the options, see `checks`."""

    part: Part
    data: DrawCluster | st.SearchStrategy[Any] | None
    kernel: Kernel | None
    n_features: int | None
    classes: Sequence[Any] | int | None
    count: int
    refusals: list[str] = attrs.field(factory=list)
    overflows: list[str] = attrs.field(factory=list)
    _made: list[Case] = attrs.field(factory=list)

    def cases(self) -> list[Case]:
        """The smallest first."""
        if not self._made:
            made = [case for situation in SITUATIONS[self.part.kind] for case in self._of(situation)]
            restricts = any(case.restricts for case in made if case.situation == "plain")
            made = [attrs.evolve(case, has_ordinary_restriction=restricts) for case in made]
            self._made.extend(
                sorted(made, key=lambda example: (example.situation != "plain", example.data.X.size))
            )
        return self._made

    @cached_property
    def _drawn(self) -> list[Any]:
        """What `data` offers: whole examples, or functions that draw a cluster."""
        if not isinstance(self.data, st.SearchStrategy):
            return [self.data]
        drawn: list[Any] = []
        options = {"derandomize": True, "database": None, "suppress_health_check": list(HealthCheck)}

        @settings(max_examples=3 * self.count, phases=[Phase.generate], deadline=None, **options)  # type: ignore[arg-type]
        @given(self.data)
        def collect(example: Any) -> None:
            drawn.append(example)

        collect()
        if isinstance(drawn[0], LabelledData) or callable(drawn[0]):
            return drawn
        return [lambda rng, _: drawn[rng.integers(len(drawn))]]

    def _of(self, situation: str) -> list[Case]:
        found, count = list[Case](), self.count if situation == "plain" else -(-self.count // 6)
        is_given = self.data is not None or (situation == "wide" and self.n_features is not None)
        if situation in ("wide", "large") and is_given:
            return []
        if situation == "uneven" and isinstance(self.part, Constraint) and not _acts_on_kernels(self.part):
            return []
        if situation == "gaps" and isinstance(self.part, Kernel) and not self.part.tags.allows_missing:
            return []

        for seed in range(count + SPARE_TRIES):
            try:
                found += [self._draw(seed, situation)] if len(found) < count else []
            except _Refused as refusal:
                self.refusals.append(str(refusal))
            except NotFinite as overflow:
                self.overflows.append(str(overflow))
        return found

    def _draw(self, seed: int, situation: str) -> Case:
        part, is_plain = self.part, situation == "plain"
        rng = np.random.default_rng([seed, *situation.encode()])

        def draw(low: int, high: int) -> int:
            """The first ordinary example is the smallest."""
            return low if is_plain and not seed else int(rng.integers(low, high + 1))

        kernel = part if isinstance(part, Kernel) else self.kernel or _gaussian_for(part, seed)
        given_classes = np.arange(self.classes) if isinstance(self.classes, int) else self.classes
        usual = (1, 3) if part is kernel else (2, 3 + isinstance(part, Constraint))
        classes = np.arange(draw(*usual)) if given_classes is None else np.unique(given_classes)
        if situation == "text labels":
            classes = np.array([f"class {k}" for k in classes])
        n_kernels = part.implied_n_kernels() if isinstance(part, Constraint) else None
        least = max(len(classes), 1 + (not is_plain), kernel.tags.fewest_kernels)
        n_kernels = n_kernels or draw(least, max(least + (part is not kernel), 3))
        supports = () if self.data is not None else self._supports(draw, kernel, situation)
        if isinstance(example := self._drawn[seed % len(self._drawn)], LabelledData):
            rows, classes, n_kernels = example, np.arange(example.n_classes), example.n_clusters
        else:
            rows = data_from(seed, draw(40, 70), len(classes), n_kernels, supports, example, situation)
        try:
            kernel.check_data(rows.survey(), n_kernels)
            if isinstance(part, Constraint):
                constraint, shape = part, np.shape(part.init(n_kernels, classes))
                part.gating(range(rows.X.shape[1]))
                restrictions_of(part, kernel)
                if len(shape) == 2 and shape[1] != len(classes) and part.implied_n_kernels():
                    raise ValueError(f"its mask is for {shape[1]} classes")
        except ValueError as error:
            raise _Refused(error) from None
        if not isinstance(part, Constraint):
            constraint = _AnyZ(z=made_valid(rng.random((n_kernels, len(classes))) < 0.6, seed).tolist())
            if situation == "learned r":
                constraint = _AnyZ(z=np.ones((n_kernels, len(classes)))) & AdaptiveR()
            constraint = constraint & Dirichlet(alpha=8) if situation == "prior" else constraint
            constraint = constraint & EigenvalueRatio(max_ratio=3) if situation == "uneven" else constraint
        if not isinstance(part, Trainer):
            return Case(
                part, situation, constraint, EM(), rows, start_from(seed, kernel, rows, constraint), classes
            )
        for family in [kernel] if self.kernel else (kernel, FullGaussian()):
            case = Case(
                part, situation, constraint, part, rows, start_from(seed, family, rows, constraint), classes
            )
            try:
                part.check(case.problem())
            except ValueError as error:
                refusal = str(error)
            else:
                return case
        raise _Refused(refusal)

    def _supports(self, draw: Any, kernel: Kernel, situation: str) -> Any:
        if situation == "wide":
            return kernel.supports(WIDE if type(kernel).update is not Kernel.update else WIDE_FOR_ASCENT)
        usual = kernel.supports(self.n_features or 3)
        least = 1 + (
            situation != "plain"
            or any(support.binds_rows or support.values in ("given", "event") for support in usual)
        )
        return kernel.supports(self.n_features or draw(least, 3))


def _acts_on_kernels(scheme: Constraint) -> bool:
    return any(isinstance(member, KernelConstraint) for member in scheme.members())


def _gaussian_for(part: Part, seed: int) -> Kernel:
    """A scheme on the kernels meets both forms. It refuses the one that lacks its parameter."""
    is_full = seed % 2 and isinstance(part, Constraint) and _acts_on_kernels(part)
    return FullGaussian() if is_full else DiagonalGaussian()
