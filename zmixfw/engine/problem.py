"""One training problem, with its E-step and M-step."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, choose, log, normalise, slices, take
from zmixfw.compute.rows import Rows
from zmixfw.constraints.base import Constraint, even_weights, name_of, starting_r
from zmixfw.domains import Chart, Domains, Fixed
from zmixfw.engine.estep import BatchStep, Sums
from zmixfw.engine.state import Journal, Point, State
from zmixfw.kernels.base import Kernel, check_names
from zmixfw.kernels.evaluator import Assign, Block, Evaluator, Summarise
from zmixfw.kernels.shortcuts import evaluator_for, solver_for
from zmixfw.model import MixtureModel
from zmixfw.softmax import softmax
from zmixfw.survey import Survey

MAX_BACKTRACKS = 12


@attrs.frozen(eq=False)
class Objective:
    """What a run climbs. This one is the sum of `assign`'s terms over the rows, plus the log priors.

    With the default `assign`, that is the log-likelihood. For a bound or a sampled estimate in its place,
    subclass this and return it from `Trainer.objective`.

    Example:
        >>> class NoPriors(Objective):
        ...     def expect(self, problem, point):
        ...         state = super().expect(problem, point)
        ...         priors = problem.kernel.log_prior(point.params).sum()
        ...         return attrs.evolve(state, objective=state.objective - priors)
    """

    assign: Assign = softmax

    def weights(self, problem: "Problem", point: Point) -> Array:
        """The weights (M, K) that the E-step gives the kernels. They need not sum to 1."""
        return point.weights

    def expect(self, problem: "Problem", point: Point) -> State:
        """The E-step: one pass over the rows."""
        evaluator = evaluator_for(problem.solver, point.params)
        mix = problem.mix(Point(point.params, self.weights(problem, point), point.r))
        sums = problem.rows.reduce(BatchStep(evaluator, mix, self.assign), Sums.merge)
        return self.state(
            problem, point, evaluator, sums._replace(statistics=evaluator.finish(sums.statistics))
        )

    def restore(self, problem: "Problem", point: Point, memory: Mapping[str, Any]) -> State:
        """The state that a run starts from. After a checkpoint, `memory` is that of its last step."""
        state = self.expect(problem, point)
        return attrs.evolve(state, memory={**state.memory, **memory})

    def state(self, problem: "Problem", point: Point, evaluator: Evaluator, sums: Sums) -> State:
        """Add the priors to a pass's sums, and share its unlabelled rows among the classes."""
        value, by_label, statistics = sums
        value += evaluator.log_prior().sum() + problem.constraint.log_prior(point.weights, point.r)
        counts = labelled = by_label[:, :-1]
        if problem.survey.totals[-1]:
            joint = self.weights(problem, point) * problem.class_prior
            counts = labelled + by_label[:, -1:] * normalise(joint, 1, np.zeros_like(joint))
        return State(point, float(value), statistics, counts, labelled)


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Problem:
    """What a trainer works on: rows, a bound kernel family, a constraint scheme and settings.

    `init` is a model, a kind of start, or a kernel's number for each of the survey's rows.
    `indifference`, `is_monotone` and `raises_likelihood` are what the trainer at work has declared.

    Example:
        >>> def em_step(problem, state):
        ...     return problem.expect(problem.maximise(state))
    """

    rows: Rows
    survey: Survey
    kernel: Kernel
    constraint: Constraint
    n_kernels: int
    classes: Array
    class_prior: Array
    init: MixtureModel | str | Array = "auto"
    n_init: int = 1
    frozen: frozenset[str] = frozenset()
    max_iter: int = 1000
    tol: float = 1e-6
    is_tol_given: bool = True
    indifference: float = 0.0
    seed: int = 0
    objective: Objective = attrs.field(factory=Objective)
    is_monotone: bool = True
    raises_likelihood: bool = True
    journal: Journal | None = None

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "constraint", self.constraint.bind(self.classes))

    def replace(self, *, assign: Assign | None = None, **changes: Any) -> Self:
        """A copy with some fields changed. `assign` stands for `objective=Objective(assign)`."""
        if assign is not None:
            changes["objective"] = Objective(assign)
        return attrs.evolve(self, **changes)

    @cached_property
    def solver(self) -> Kernel:
        return solver_for(self.kernel, self.frozen - {"weights"})

    @cached_property
    def free_domains(self) -> Domains:
        domains = self.kernel.domains().items()
        return {
            name: domain
            for name, domain in domains
            if name not in self.frozen and not isinstance(domain, Fixed)
        }

    def point(self, params: Arrays, weights: Array) -> Point:
        """A point with the scheme's starting r, and weights that the scheme allows."""
        r = starting_r(self.constraint, len(weights), self.classes)
        if weights[r == 0].any():
            weights = normalise(weights * (r > 0), 0, even_weights(r))
        return Point(params, weights if "weights" in self.frozen else self.constraint.admit(weights, r), r)

    def kinds(self, n_kernels: int) -> Array:
        """(M,): equal numbers for kernels that the scheme's mask and the family treat alike."""
        traits = [starting_r(self.constraint, n_kernels, self.classes), self.kernel.roles(n_kernels)[:, None]]
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in np.hstack(traits)])

    def model(self, point: Point, parents: Array | None = None) -> MixtureModel:
        z = (point.r > 0) | (point.weights > 0)
        return MixtureModel(self.kernel, point.params, point.weights, self.class_prior, z, parents)

    def mix(self, point: Point) -> Array:
        """(M, K + 1), each kernel's weight for a row of each class, and last for an unlabelled row."""
        # r·π is not normalised, so on unlabelled rows r would favour the classes that share least.
        return np.concatenate([point.r * point.weights, point.weights @ self.class_prior[:, None]], axis=1)

    def expect(self, point: Point) -> State:
        """The E-step: one pass over the rows."""
        return self.objective.expect(self, point)

    def posterior(self, point: Point) -> tuple[Array, Array]:
        """For the survey's rows and their labels: the kernels' posteriors (M, s), and log-densities (s,)."""
        evaluator, survey = evaluator_for(self.kernel, point.params), self.survey
        log_mix = log(np.column_stack([point.weights, point.weights @ self.class_prior]))
        posterior, log_densities = np.empty((len(log_mix), len(survey.X))), np.empty(len(survey.X))
        with np.errstate(all="ignore"):
            for rows in slices(0, len(survey.X), evaluator.block_rows):
                X = np.asfortranarray(survey.X[rows])
                block = Block(X, slice(None), log_mix[:, survey.labels[rows]], softmax)
                posterior[:, rows], log_densities[rows], _ = evaluator.posterior(block)
        # A row that no kernel can produce says nothing about its kernel.
        is_lost = ~np.isfinite(log_densities)
        posterior[:, is_lost] = np.exp(log_mix[:, survey.labels[is_lost]])
        return posterior, log_densities

    def maximise(self, state: State, step_size: float = 1.0) -> Point:
        """The M-step. With a `step_size` below 1, the kernels go only that part of the way."""
        old, params = state.point, self._updated(state)
        if step_size < 1 or not self.solver.tags.update_is_safe:
            params = self._search(old, params, step_size)
        weights = (
            old.weights if "weights" in self.frozen else self.constraint.update(old.weights, state.counts)
        )
        return self.checked(
            old, Point(params, weights, self.constraint.update_r(old.r, state.labelled_counts))
        )

    def checked(self, old: Point, new: Point) -> Point:
        """The new point, unless the scheme's own updates have broken its rules."""
        name, weights, r = name_of(self.constraint), new.weights, new.r
        if not self.constraint.defines("update", "update_r"):
            return new
        if weights.shape != old.r.shape or not (weights.min() >= 0 and abs(weights.sum(0) - 1).max() < 1e-6):
            raise ValueError(
                f"{name}.update must give each class weights that sum to 1; the weights are {weights}"
            )
        if r.shape != old.r.shape or not (r.min() >= 0 and r.max() <= 1 + 1e-9):
            raise ValueError(f"{name}.update_r must give a matrix in [0, 1] of the same shape; r is {r}")
        if (opened := (old.r == 0) & ((weights > old.weights) | (r > 0))).any():
            for j, k in np.argwhere(opened & (starting_r(self.constraint, len(r), self.classes) == 0)):
                raise ValueError(
                    f"{name} leaks through its own mask: kernel {j} is closed to the class "
                    f"{self.classes.tolist()[k]!r}, but after an update its weight or its r is not 0."
                )
        return new

    def _updated(self, state: State) -> Arrays:
        """The family's update. A kernel that comes out NaN, as an empty one may, keeps its own parameters."""
        old, kernels = state.point.params, np.arange(len(state.counts))
        new, is_finite = self._update(old, state.statistics)
        if is_finite.all():
            return new
        if not (is_live := state.counts.sum(axis=1) > 1e-12 * state.counts.sum()).all():
            # An empty kernel's NaN reaches all the others through a tied parameter.
            kernels = kernels[is_live]
            new, is_finite = self._update(take(old, kernels), take(state.statistics, kernels))
        if not is_finite.any():
            raise ValueError(f"{type(self.kernel).__name__}.update gives NaN or infinity for every kernel.")
        merged = {name: np.array(values) for name, values in old.items()}
        for name, domain in self.free_domains.items():
            sound = new[name][is_finite]
            merged[name][slice(None) if domain.tied else kernels[is_finite]] = (
                sound[0] if domain.tied else sound
            )
        return merged

    def _update(self, params: Arrays, statistics: Arrays) -> tuple[Arrays, Array]:
        with np.errstate(all="ignore"):
            updated = self.solver.update(params, statistics)
        if updated.keys() != params.keys():
            check_names(self.kernel, updated, "update returned")
        new = {name: updated[name] if name in self.free_domains else params[name] for name in updated}
        return new, np.logical_and.reduce(
            [np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in new.values()]
        )

    def gain(self, point: Point, params: Arrays, base: Arrays | None = None) -> Array:
        """How far each kernel's term of Q, without priors, rises from `base` to `params`. Costs one pass.

        The responsibilities are those at `point`, which is the default `base` too.
        """
        evaluator = _Gain(*(evaluator_for(self.kernel, at) for at in (point.params, params, base) if at))
        step = BatchStep(evaluator, self.mix(point), self.objective.assign)
        return self.rows.reduce(step, Sums.merge).statistics["gain"]

    def _search(self, point: Point, target: Arrays, step_size: float) -> Arrays:
        """Move each kernel towards `target`, shortening its step until Q plus the prior does not fall."""
        chart = Chart(self.free_domains, point.params)
        direction = chart.to_free(target) - chart.origin
        log_prior = self.kernel.log_prior(point.params)
        best, pending = point.params, np.ones(len(direction), dtype=bool)
        for _ in range(MAX_BACKTRACKS):
            params = chart.reach(chart.origin + step_size * direction * pending[:, None])
            if params is not None:
                with np.errstate(all="ignore"):  # a step that overflows is only too long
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
    def __init__(self, old: Evaluator, new: Evaluator, base: Evaluator | None = None) -> None:
        self.old, self.new, self.base, self.block_rows = old, new, base, old.block_rows

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        densities = self.old(X, kernels)[0]
        change = self.new(X, kernels)[0] - (self.base(X, kernels)[0] if self.base else densities)
        return densities, lambda resp: {"gain": np.where(resp > 0, resp * change, 0).sum(axis=1)}
