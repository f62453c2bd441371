"""The examples on which a part is checked: ordinary ones, and some of each situation that hides faults."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from zmixfw.constraints import AdaptiveR, Constraint, Dirichlet, FixedZ
from zmixfw.kernels import DiagonalGaussian, FullGaussian, Kernel
from zmixfw.part import Part
from zmixfw.testing.case import Case
from zmixfw.testing.strategies import DrawCluster, data_from, made_valid, start_from
from zmixfw.trainers import EM, Trainer

SITUATIONS = {
    "kernel": ("plain", "gaps", "wide", "large"),
    "constraint": ("plain", "unlabelled"),
    "trainer": ("plain", "gaps", "unlabelled", "text labels", "sampled", "learned r", "prior"),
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
    data: DrawCluster | None
    n_features: int | None
    classes: Sequence[Any] | int | None
    count: int
    refusals: list[str] = attrs.field(factory=list)
    _made: list[Case] = attrs.field(factory=list)

    def cases(self) -> list[Case]:
        """The smallest first."""
        if not self._made:
            made = [case for situation in SITUATIONS[self.part.kind] for case in self._of(situation)]
            self._made.extend(
                sorted(made, key=lambda example: (example.situation != "plain", example.data.X.size))
            )
        return self._made

    def _of(self, situation: str) -> list[Case]:
        found, count = list[Case](), self.count if situation == "plain" else -(-self.count // 6)
        is_given = self.data is not None or (situation == "wide" and self.n_features is not None)
        if situation in ("wide", "large") and is_given:
            return []
        if situation == "gaps" and isinstance(self.part, Kernel) and not self.part.tags.allows_missing:
            return []

        for seed in range(count + SPARE_TRIES):
            try:
                found += [self._draw(seed, situation)] if len(found) < count else []
            except _Refused as refusal:
                self.refusals.append(str(refusal))
        return found

    def _draw(self, seed: int, situation: str) -> Case:
        part, is_plain = self.part, situation == "plain"
        rng = np.random.default_rng([seed, *situation.encode()])

        def draw(low: int, high: int) -> int:
            """The first ordinary example is the smallest."""
            return low if is_plain and not seed else int(rng.integers(low, high + 1))

        kernel = part if isinstance(part, Kernel) else DiagonalGaussian()
        given_classes = np.arange(self.classes) if isinstance(self.classes, int) else self.classes
        usual = (1, 3) if part is kernel else (2, 3 + isinstance(part, Constraint))
        classes = np.arange(draw(*usual)) if given_classes is None else np.unique(given_classes)
        if situation == "text labels":
            classes = np.array([f"class {k}" for k in classes])
        n_kernels = part.implied_n_kernels() if isinstance(part, Constraint) else None
        least = max(len(classes), 1 + (not is_plain), kernel.tags.fewest_kernels)
        n_kernels = n_kernels or draw(least, max(least + (part is not kernel), 3))
        supports = () if self.data else self._supports(draw, kernel, situation)
        rows = data_from(seed, draw(40, 70), len(classes), n_kernels, supports, self.data, situation)
        try:
            kernel.check_data(rows.survey(), n_kernels)
            if isinstance(part, Constraint):
                constraint, shape = part, np.shape(part.init(n_kernels, classes))
                if len(shape) == 2 and shape[1] != len(classes) and part.implied_n_kernels():
                    raise ValueError(f"its mask is for {shape[1]} classes")
        except ValueError as error:
            raise _Refused(error) from None
        if not isinstance(part, Constraint):
            constraint = _AnyZ(z=made_valid(rng.random((n_kernels, len(classes))) < 0.6, seed).tolist())
            if situation == "learned r":
                constraint = _AnyZ(z=np.ones((n_kernels, len(classes)))) & AdaptiveR()
            constraint = constraint & Dirichlet(alpha=8) if situation == "prior" else constraint
        if not isinstance(part, Trainer):
            return Case(part, situation, constraint, EM(), rows, start_from(seed, kernel, rows), classes)
        for family in (kernel, FullGaussian()):
            case = Case(part, situation, constraint, part, rows, start_from(seed, family, rows), classes)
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
            situation != "plain" or any(support.binds_rows or support.values == "given" for support in usual)
        )
        return kernel.supports(self.n_features or draw(least, 3))
