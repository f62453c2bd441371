"""One training problem, with its E-step and M-step."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, log, normalise, slices
from zmixfw.compute.rows import Batch, Rows
from zmixfw.constraints.base import Constraint, even_weights, name_of, starting_r
from zmixfw.constraints.restrictions import Restriction, restrictions_of
from zmixfw.domains import Domains, Fixed
from zmixfw.engine.backend import Backend
from zmixfw.engine.estep import BatchStep, RowwiseStep, Sums
from zmixfw.engine.logit import LogitStep, carried
from zmixfw.engine.mstep import KernelStep, gain
from zmixfw.engine.state import Journal, Point, State
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Assign, Block, Evaluator, Summarise
from zmixfw.kernels.gate import SLOPES, Gate
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.mixing import Mixing
from zmixfw.model import MixtureModel
from zmixfw.softmax import softmax
from zmixfw.survey import Survey

DEFAULT_BACKEND = Backend()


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
        weighed = Point(point.params, self.weights(problem, point), point.r)
        rows = problem.rows.kept(problem.backend, problem.backend.prepare) or problem.rows
        sums = rows.reduce(problem.batch_step(weighed, evaluator, self.assign), Sums.merge)
        if problem.allows_single and not np.isfinite(
            sums.objective
        ):  # a far row's square may have overflowed
            return self.expect(problem.replace(allows_single=False), point)
        return self.state(problem, point, evaluator, sums.finished(evaluator))

    def restore(self, problem: "Problem", point: Point, memory: Mapping[str, Any]) -> State:
        """The state that a run starts from. After a checkpoint, `memory` is that of its last step."""
        state = self.expect(problem, point)
        return attrs.evolve(state, memory={**state.memory, **memory})

    def state(self, problem: "Problem", point: Point, evaluator: Evaluator, sums: Sums) -> State:
        """Add the priors to a pass's sums, and share its unlabelled rows among the classes."""
        value, by_label, statistics, error = sums
        value += evaluator.log_prior().sum() + problem.constraint.log_prior(point.weights, point.r)
        value -= problem.penalty(point.params)
        n_classes = point.r.shape[1]
        counts = labelled = by_label[:, :n_classes]
        if problem.has_row_weights:
            counts = labelled + by_label[:, n_classes:]
        elif problem.survey.totals[-1]:
            joint = self.weights(problem, point) * problem.class_prior
            counts = labelled + by_label[:, -1:] * normalise(joint, 1, np.zeros_like(joint))
        return State(point, float(value), statistics, counts, labelled, error=error)


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Problem:
    """What a trainer works on: rows, a bound kernel family, a constraint scheme and settings.

    `init` is a model, a kind of start, or a kernel's number for each of the survey's rows.
    `indifference`, `is_monotone` and `raises_likelihood` are what the trainer at work has declared.
    `allows_single` is set by the loop, for as long as single precision can resolve the gains.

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
    backend: Backend = DEFAULT_BACKEND
    allows_single: bool = False

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "constraint", self.constraint.bind(self.classes))

    def replace(self, *, assign: Assign | None = None, **changes: Any) -> Self:
        """A copy with some fields changed. `assign` stands for `objective=Objective(assign)`."""
        if assign is not None:
            changes["objective"] = Objective(assign)
        return attrs.evolve(self, **changes)

    @cached_property
    def restrictions(self) -> list[Restriction]:
        """The kernels' parameters that the scheme constrains or penalises."""
        return restrictions_of(self.constraint, self.kernel)

    @cached_property
    def kernel_step(self) -> KernelStep:
        parts = self.kernel, self.free_domains, self.frozen, self.restrictions
        return KernelStep(*parts, self.survey, self.n_kernels)

    @property
    def solver(self) -> Kernel:
        return self.kernel_step.solver

    @cached_property
    def gate(self) -> Gate | None:
        return self.kernel.gate()

    @property
    def has_row_weights(self) -> bool:
        """Whether covariates or soft labels give rows of one label different weights."""
        return self.gate is not None or self.survey.soft is not None

    @property
    def has_shaped_weights(self) -> bool:
        """Whether a prior or the scheme's own update keeps the weights from being plain shares."""
        return self.constraint.defines("log_prior", "update") and "weights" not in self.frozen

    @cached_property
    def free_domains(self) -> Domains:
        domains = self.kernel.domains().items()
        return {
            name: domain
            for name, domain in domains
            if name not in self.frozen and not isinstance(domain, Fixed)
        }

    def point(self, params: Arrays, weights: Array) -> Point:
        """A point with the scheme's starting r, and with weights and parameters that the scheme allows."""
        r = starting_r(self.constraint, len(weights), self.classes)
        if weights[r == 0].any():
            weights = normalise(weights * (r > 0), 0, even_weights(r))
        weights = weights if "weights" in self.frozen else self.constraint.admit(weights, r)
        return self.admitted(Point(params, weights, r))

    def admitted(self, point: Point) -> Point:
        """The point with its kernels moved as little as the scheme requires."""
        if not self.restrictions:
            return point
        sampled = self.replace(rows=self.survey.sample().rows, objective=Objective())
        params = self.kernel_step.projected(sampled.expect(point), partial(sampled._over_rows, point))
        return attrs.evolve(point, params=params)

    def penalty(self, params: Arrays) -> float:
        """What the scheme takes from the objective for these kernels."""
        return sum(each.penalty(each.values(params)) for each in self.restrictions)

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

    def batch_step(self, point: Point, evaluator: Evaluator, assign: Assign) -> Callable[[Batch], Sums]:
        if self.has_row_weights:
            return RowwiseStep(evaluator, self._mixing(point), assign)
        return BatchStep(evaluator, self.mix(point), assign, self.allows_single)

    def _mixing(self, point: Point) -> Mixing:
        return Mixing(point.weights, point.r, self.class_prior, self.gate, point.params)

    def _posterior(self, point: Point, batch: Batch, assign: Assign) -> tuple[Array, Array]:
        evaluator, X = evaluator_for(self.kernel, point.params), batch.X
        mix = self._mixing(point).of_rows(X, batch.targets).mix if self.has_row_weights else None
        log_mix = log(self.mix(point))[:, batch.labels] if mix is None else log(mix)
        posterior, terms = np.empty(log_mix.shape), np.empty(len(X))
        with np.errstate(all="ignore"):
            for rows in slices(0, len(X), evaluator.block_rows):
                block = Block(np.asfortranarray(X[rows]), slice(None), log_mix[:, rows], assign)
                posterior[:, rows], terms[rows], _ = evaluator.posterior(block)
        # A row that no kernel can produce says nothing about its kernel.
        is_lost = ~np.isfinite(terms)
        posterior[:, is_lost] = np.exp(log_mix[:, is_lost])
        return posterior, terms

    def posterior(self, point: Point) -> tuple[Array, Array]:
        """For the survey's rows and their labels: the kernels' posteriors (M, s), and log-densities (s,)."""
        survey, without_r = self.survey, attrs.evolve(point, r=np.ones(point.r.shape))
        return self._posterior(without_r, Batch(survey.X, survey.labels, None, survey.soft), softmax)

    def terms(self, point: Point, batch: Batch) -> Array:
        """(n,): what each row of a batch adds to the objective, for each unit of its weight."""
        return self._posterior(point, batch, self.objective.assign)[1]

    def maximise(self, state: State, step_size: float = 1.0) -> Point:
        """The M-step. With a `step_size` below 1, the kernels go only that part of the way."""
        old = state.point
        params, weights = self.kernel_step(state, partial(self._over_rows, old), step_size), old.weights
        if self.gate:
            step = LogitStep(self.gate, self.constraint, self.frozen, self.has_shaped_weights, self.survey.X)
            weights, slopes = step(state)
            params = {**params, SLOPES: slopes}
        elif "weights" not in self.frozen:
            weights = self.constraint.update(weights, state.counts)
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

    def gain(self, point: Point, params: Arrays, base: Arrays | None = None) -> Array:
        """How far each kernel's term of Q, without priors, rises from `base` to `params`. Costs one pass.

        The responsibilities are those at `point`, which is the default `base` too.
        """
        return gain(self.kernel, partial(self._over_rows, point), params, base or point.params)

    def _over_rows(self, point: Point, function: Callable[[Array, Index, Array], Arrays]) -> Arrays:
        visitor = _Visitor(evaluator_for(self.kernel, point.params), function)
        return self.rows.reduce(self.batch_step(point, visitor, self.objective.assign), Sums.merge).statistics

    def carry(self, statistics: Arrays, old: Point, new: Point) -> Arrays:
        """Restate statistics that were taken at one point for use at another."""
        of_gate = carried(statistics, old, new) if self.gate else {}
        return {**self.solver.carry(statistics, old.params, new.params), **of_gate}


class _Visitor(Evaluator):
    """Sums any function of the rows under a family's responsibilities."""

    def __init__(self, evaluator: Evaluator, function: Callable[[Array, Index, Array], Arrays]) -> None:
        self.evaluator, self.function, self.block_rows = evaluator, function, evaluator.block_rows

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        return self.evaluator(X, kernels)[0], partial(self.function, X, kernels)
