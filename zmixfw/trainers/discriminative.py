"""Refine a fit so that it tells the classes apart."""

from functools import partial
from typing import Any, cast

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, add, log, slices
from zmixfw.compute.rows import Batch
from zmixfw.domains import Chart
from zmixfw.engine import Fit, Objective, Point, Problem, State, run
from zmixfw.kernels import Evaluator
from zmixfw.kernels.shortcuts import evaluator_for, slopes_know_updates
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.softmax import softmax
from zmixfw.trainers.base import Trainer
from zmixfw.trainers.sparse import train_classifier

REMEMBERED = 10
CACHE_VALUES = 2**17


@attrs.frozen(eq=False, kw_only=True)
class ConditionalLikelihood(Objective):
    """Σ log P(k | x) over the labelled rows, less a penalty on the distance from the origin of `chart`.

    Its states have no statistics, but the gradient (M, p) in their memory.
    """

    chart: Chart
    stiffness: float

    def expect(self, problem: Problem, point: Point) -> State:
        evaluator, totals = evaluator_for(problem.kernel, point.params), problem.survey.totals[:-1]
        joint = point.weights * totals / totals.sum()
        with np.errstate(all="ignore"):
            value, *sums = problem.rows.reduce(partial(_both_sides, evaluator, joint), _merge)
        given_class, overall = (problem.kernel.slopes(point.params, evaluator.finish(side)) for side in sums)
        slopes = np.hstack([given_class[name] - overall[name] for name in self.chart.domains])
        offset, nothing = self.chart.to_free(point.params) - self.chart.origin, np.zeros_like(joint)
        value -= self.stiffness / 2 * (offset**2).sum()
        return State(
            point, float(value), {}, nothing, nothing, {"gradient": slopes - self.stiffness * offset}
        )


_Sides = tuple[float, Arrays, Arrays]


def _both_sides(evaluator: Evaluator, joint: Array, batch: Batch) -> _Sides:
    """Σ log P(k | x), and the statistics of the rows given their classes and without them."""
    total: _Sides = 0.0, {}, {}
    given_class, overall = log(joint), log(joint.sum(axis=1, keepdims=True))
    for start, stop in (span for span in batch.runs if batch.labels[span[0]] >= 0):
        for rows in slices(start, stop, min(evaluator.block_rows, max(CACHE_VALUES // len(joint), 64))):
            densities, summarise = evaluator(batch.take(rows).X, slice(None))
            log_mix = given_class[:, batch.labels[start], None]
            if batch.soft is not None:
                log_mix = log(joint @ batch.soft[rows].T)
            sides = densities + log_mix, np.add(densities, overall, out=densities)
            terms = softmax(sides[0]) - softmax(sides[1])
            if batch.weights is not None:
                for values in (terms, *sides):
                    values *= batch.weights[rows]
            total = _merge(total, (float(terms.sum()), summarise(sides[0]), summarise(sides[1])))
    return total


def _merge(left: _Sides, right: _Sides) -> _Sides:
    return left[0] + right[0], add(left[1], right[1]), add(left[2], right[2])


class Discriminative(Trainer):
    """Fits, then raises Σ log P(k | x), as logistic regression mends naive Bayes.

    Without `sparsity`, L-BFGS moves the parameters for which the family gives `slopes`, such as Gaussian
    means, under a penalty on leaving the first fit. The result describes the rows a little less well.

    With `sparsity`, Adam trains all the parameters and weights of a second model, in small batches. That one
    classifies, and the first fit does everything else. A kernel's log-density is that of its classes plus a
    deviation, and a group lasso keeps most columns out of the deviations. The family must define
    `log_linear`, as `log-spline`, `categorical` and their products do.

    Args:
        stiffness: L-BFGS's penalty is half of this times the squared change, in the family's free
            coordinates. Default: 1.
        sparsity: The group lasso's strength, such as 0.07. It is multiplied by the root of the number of
            rows. Default: none.
        n_steps: Adam's steps, on 256 rows each, within `max_iter` passes over the rows. Default: 18 times
            the root of the number of rows, and at least two passes.
        trainer: What makes the first fit, as a name or an instance. None keeps the start.
            Default: "squarem".

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> X = np.random.default_rng(0).normal(size=(1000, 5))
        >>> parts = {"kernel": "log-spline", "trainer": Discriminative(sparsity=0.07), "tol": 1e-3}
        >>> fitted = MixtureClassifier(8, constraint="separate", random_state=0, **parts)
        >>> fitted.fit(X, X[:, 0] * X[:, 1] > 0).predict([[1, 1, 0, 0, 0], [1, -1, 0, 0, 0]])
        array([ True, False])
    """

    stiffness: float = 1.0
    sparsity: float | None = None
    n_steps: int | None = None
    trainer: Any = "squarem"

    def validate(self) -> None:
        check_number("stiffness", self.stiffness, 0, above=True)
        if self.sparsity is not None:
            check_number("sparsity", self.sparsity, 0)
        if self.n_steps is not None:
            check_number("n_steps", self.n_steps, 1, whole=True)
        if self.trainer is not None:
            resolve(Trainer, self.trainer)

    def in_words(self) -> str:
        penalty = (
            f"stiffness={self.stiffness:.3g}" if self.sparsity is None else f"sparsity={self.sparsity:.3g}"
        )
        return f"{type(self).__name__}({penalty})"

    def check(self, problem: Problem) -> None:
        if problem.gate:
            raise ValueError("The discriminative trainer takes no covariates. Use 'squarem'.")
        if self.sparsity is None:
            return
        if (form := problem.kernel.log_linear()) is None or not form.splines.columns:
            raise ValueError(
                f"sparsity needs a family that defines log_linear, such as 'log-spline'; "
                f"got {problem.kernel.in_words()}."
            )
        if problem.frozen or problem.restrictions:
            raise ValueError("With sparsity, all the parameters move, so none can be frozen or constrained.")

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        self.check(problem)
        if self.trainer is None:
            first = Trainer().fit(problem.replace(max_iter=0), start)
        else:
            first = resolve(Trainer, self.trainer).fit(problem, start)
        if self.sparsity is None:
            return self._refined(problem, first)
        if np.count_nonzero(problem.survey.totals[:-1]) < 2:
            return first
        classifier = train_classifier(problem, first.model(problem), self.sparsity, self.n_steps)
        return attrs.evolve(first, classifier=classifier)

    def _refined(self, problem: Problem, first: Fit) -> Fit:
        members, runs = [], list(first.runs)
        for member in first.members:
            point, member_problem = (
                member.state.point,
                problem.replace(constraint=member.constraint, objective=member.objective or Objective()),
            )
            stats = member.state.statistics
            movable = (
                problem.kernel.slopes(point.params, stats)
                if member_problem.solver.tags.update_is_safe and len(problem.classes) > 1
                else {}
            )
            step = problem.kernel_step
            domains = {name: domain for name, domain in step.unrestricted.items() if name in movable}
            if domains and (slopes_know_updates(problem.kernel) or not step.family_restricts):
                objective = ConditionalLikelihood(
                    chart=Chart(domains, point.params), stiffness=self.stiffness
                )
                runs.append(run(problem.replace(objective=objective), self._climb, point))
                member = attrs.evolve(
                    member,
                    state=member_problem.expect(runs[-1].state.point),
                    converged=member.converged and runs[-1].converged,
                )
            members.append(member)
        return Fit(members, runs)

    def _climb(self, problem: Problem, state: State) -> State:
        """One step of L-BFGS, shortened until the objective rises."""
        chart, gradient = cast(ConditionalLikelihood, problem.objective).chart, state.memory["gradient"]
        moves, bends = (state.memory.get(name, np.empty((0, gradient.size))) for name in ("moves", "bends"))
        here, step = chart.to_free(state.point.params), _direction(gradient.ravel(), moves, bends)
        for _ in range(20):
            if (params := chart.reach(here + step.reshape(here.shape))) is not None:
                new = problem.expect(attrs.evolve(state.point, params=params))
                if new.objective >= state.objective + 1e-4 * step @ gradient.ravel():
                    bend = (gradient - new.memory["gradient"]).ravel()
                    if step @ bend > 1e-10 * bend @ bend:
                        moves, bends = (
                            np.vstack([moves, step])[-REMEMBERED:],
                            np.vstack([bends, bend])[-REMEMBERED:],
                        )
                    return attrs.evolve(new, memory={**new.memory, "moves": moves, "bends": bends})
            step = step / 4
        return state


def _direction(gradient: Array, moves: Array, bends: Array) -> Array:
    """The two-loop recursion (Nocedal, 1980)."""
    if not len(moves):
        return np.asarray(gradient / max(np.linalg.norm(gradient), 1))
    direction, curvatures, shares = gradient.copy(), np.einsum("ij,ij->i", moves, bends), np.empty(len(moves))
    for i in reversed(range(len(moves))):
        shares[i] = moves[i] @ direction / curvatures[i]
        direction -= shares[i] * bends[i]
    direction *= curvatures[-1] / (bends[-1] @ bends[-1])
    for i in range(len(moves)):
        direction += (shares[i] - bends[i] @ direction / curvatures[i]) * moves[i]
    return direction
