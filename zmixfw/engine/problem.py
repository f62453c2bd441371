"""One training problem, with its E-step and M-step."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, choose, normalise
from zmixfw.constraints.base import Constraint, starting_r
from zmixfw.domains import Chart, Domains
from zmixfw.engine.estep import Assign, expect
from zmixfw.kernels.ascent import solver_for
from zmixfw.kernels.base import Evaluator, Kernel, Summarise
from zmixfw.model import MixtureModel
from zmixfw.rows import Rows
from zmixfw.softmax import softmax
from zmixfw.survey import Survey

if TYPE_CHECKING:
    from zmixfw.engine.loop import Journal

MAX_BACKTRACKS = 12


@attrs.frozen(eq=False)
class Point:
    """What training moves: the kernels' parameters, the weights π (M, K) and r (M, K)."""

    params: Arrays
    weights: Array
    r: Array


@attrs.frozen(eq=False)
class State:
    """A point, and what the E-step found there.

    Attributes:
        objective: The training objective, priors included.
        statistics: The kernel family's statistics.
        counts: (M, K), the expected rows of each class in each kernel.
        labelled_counts: The same without unlabelled rows.
        memory: Numbers that a trainer passes from one step to the next. The loop reads "slowness".
    """

    point: Point
    objective: float
    statistics: Arrays
    counts: Array
    labelled_counts: Array
    memory: Mapping[str, float] = attrs.field(factory=dict)


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Problem:
    """What a trainer works on: rows, a bound kernel family, a constraint scheme and settings."""

    rows: Rows
    survey: Survey
    kernel: Kernel
    constraint: Constraint
    n_kernels: int
    classes: Array
    class_prior: Array
    init: MixtureModel | str = "auto"
    n_init: int = 1
    frozen: frozenset[str] = frozenset()
    max_iter: int = 1000
    tol: float = 1e-6
    seed: int = 0
    assign: Assign = softmax
    journal: "Journal | None" = None

    def replace(self, **changes: Any) -> Self:
        return attrs.evolve(self, **changes)

    @cached_property
    def solver(self) -> Kernel:
        return solver_for(self.kernel, self.frozen - {"weights"})

    @cached_property
    def free_domains(self) -> Domains:
        return {name: domain for name, domain in self.kernel.domains().items() if name not in self.frozen}

    def point(self, params: Arrays, weights: Array) -> Point:
        """A point with the scheme's starting r, and no weight where that r is 0."""
        r = starting_r(self.constraint, len(weights), self.classes)
        if weights[r == 0].any():
            weights = normalise(weights * (r > 0), 0, (r > 0) / (r > 0).sum(axis=0))
        return Point(params, weights, r)

    def model(self, point: Point, parents: Array | None = None) -> MixtureModel:
        z = (point.r > 0) | (point.weights > 0)
        return MixtureModel(self.kernel, point.params, point.weights, self.class_prior, z, parents)

    def _mix(self, point: Point) -> Array:
        # r·π is not normalised, so on unlabelled rows r would favour the classes that share least.
        return np.concatenate([point.r * point.weights, point.weights @ self.class_prior[:, None]], axis=1)

    def expect(self, point: Point) -> State:
        """The E-step: one pass over the rows."""
        evaluator, mix = self.solver.evaluator(point.params), self._mix(point)
        objective, by_label, statistics = expect(self.rows, evaluator, mix, self.assign)
        objective += evaluator.log_prior().sum() + self.constraint.log_prior(point.weights, point.r)
        counts = labelled = by_label[:, :-1]
        if self.survey.totals[-1]:
            joint = point.weights * self.class_prior
            counts = labelled + by_label[:, -1:] * normalise(joint, 1, np.zeros_like(joint))
        return State(point, float(objective), statistics, counts, labelled)

    def maximise(self, state: State, step_size: float = 1.0) -> Point:
        """The M-step. With a `step_size` below 1, the kernels go only that part of the way."""
        old = state.point
        with np.errstate(divide="ignore", invalid="ignore"):  # an empty kernel may give 0/0
            updated = self.solver.update(old.params, state.statistics)
        if updated.keys() != old.params.keys():
            self.kernel.check_names(updated, "update returned")
        params: Arrays = {
            name: updated[name] if name in self.free_domains else old.params[name] for name in updated
        }
        if not all(np.isfinite(values).all() for values in params.values()):
            finite = [np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in params.values()]
            params = choose(np.all(finite, axis=0), params, old.params)
        if step_size < 1 or not self.solver.update_is_safe:
            params = self._search(old, params, step_size)
        weights = (
            old.weights if "weights" in self.frozen else self.constraint.update(old.weights, state.counts)
        )
        return Point(params, weights, self.constraint.update_r(old.r, state.labelled_counts))

    def gain(self, point: Point, params: Arrays) -> Array:
        """How far each kernel's term of Q, without priors, rises from `point` to `params`. Costs one pass."""
        evaluator = _Gain(self.kernel.evaluator(point.params), self.kernel.evaluator(params))
        return expect(self.rows, evaluator, self._mix(point), self.assign).statistics["gain"]

    def _search(self, point: Point, target: Arrays, step_size: float) -> Arrays:
        """Move each kernel towards `target`, shortening its step until Q plus the prior does not fall."""
        chart = Chart(self.free_domains, point.params)
        direction = chart.to_free(target) - chart.origin
        log_prior = self.kernel.log_prior(point.params)
        best, pending = point.params, np.ones(len(direction), dtype=bool)
        for _ in range(MAX_BACKTRACKS):
            params = chart.reach(chart.origin + step_size * direction * pending[:, None])
            if params is not None:
                gains = self.gain(point, params) + self.kernel.log_prior(params) - log_prior
                if chart.tied.any():
                    gains = np.full_like(gains, gains.sum())
                best = choose(pending & (gains >= 0), params, best)
                # A loss as small as rounding means that this kernel has arrived.
                pending &= ~(gains >= -1e-14 * self.survey.totals.sum())
                if not pending.any():
                    break
            step_size /= 3
        return best


class _Gain(Evaluator):
    def __init__(self, old: Evaluator, new: Evaluator) -> None:
        self.old, self.new, self.block_rows = old, new, old.block_rows

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        densities = self.old(X, kernels)[0]
        change = self.new(X, kernels)[0] - densities
        return densities, lambda resp: {"gain": np.where(resp > 0, resp * change, 0).sum(axis=1)}
