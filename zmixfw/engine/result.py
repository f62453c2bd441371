"""What a trainer returns."""

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import Constraint
from zmixfw.engine.loop import Run
from zmixfw.engine.problem import Objective, Problem
from zmixfw.engine.state import State
from zmixfw.model import MixtureModel


@attrs.frozen(eq=False)
class Member:
    """One trained mixture.

    Attributes:
        constraint: The scheme of its last run.
        state: Where that run ended.
        r: (M, K), r at the end of its first run: for adaptive r, what was learned.
        converged: Whether the runs under each of its schemes converged.
        parents: (M,), the first-level kernel of each kernel, if kernels were split.
        objective: What its last run climbed. Default: that of the estimator's trainer.

    Example:
        >>> def member_of(problem, run):
        ...     return Member(problem.constraint, run.state, run.state.point.r, run.converged)
    """

    constraint: Constraint
    state: State
    r: Array
    converged: bool
    parents: Array | None = None
    objective: Objective | None = None


@attrs.frozen(eq=False)
class Fit:
    """The mixtures whose class densities are averaged (usually one), and the runs that led to them.

    A trainer may add a `classifier`: a second model, which then gives the class probabilities and no more.

    Example:
        >>> def averaged(first, second):
        ...     return Fit([*first.members, *second.members], [*first.runs, *second.runs])
    """

    members: list[Member]
    runs: list[Run]
    classifier: MixtureModel | None = None

    def model(self, problem: Problem) -> MixtureModel:
        return MixtureModel.average([problem.model(m.state.point, m.parents) for m in self.members])

    @property
    def r(self) -> Array:
        return np.vstack([member.r for member in self.members])
