"""The contract for a trainer."""

from typing import ClassVar

import attrs

from zmixfw.arrays import Array
from zmixfw.engine import Fit, Member, Objective, Point, Problem, State, run
from zmixfw.engine.numbering import numbered
from zmixfw.engine.starts import choose_start
from zmixfw.part import Part
from zmixfw.softmax import softmax


class Trainer(Part):
    """Turns a problem into a model.

    An iterative trainer overrides `step`, `assign` or `objective`. A composite one overrides `fit`, and calls
    other trainers or `zmixfw.engine.run`. Within each run, the objective must never fall.

    Example:
        >>> class TwoSteps(Trainer):
        ...     def step(self, problem, state):
        ...         return super().step(problem, super().step(problem, state))
    """

    kind: ClassVar[str] = "trainer"

    def assign(self, log_joint: Array) -> Array:
        """Overwrite log(r π p), (m, n), with responsibilities. Return each row's term of the objective."""
        return softmax(log_joint)

    def objective(self) -> Objective:
        """What this trainer's runs climb. Default: the terms that `assign` returns, plus the log priors."""
        return Objective(self.assign)

    def step(self, problem: Problem, state: State) -> State:
        """One iteration. Default: an M-step, then an E-step."""
        return problem.expect(problem.maximise(state))

    def start(self, problem: Problem) -> Point:
        """The given model, or the best of several starts after short runs."""
        return choose_start(problem.replace(objective=self.objective()), self.step)

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        """Run to convergence under the problem's scheme, and then under each successor that it names."""
        problem = problem.replace(objective=self.objective())
        runs = [run(problem, self.step, start or self.start(problem))]
        if start is None and isinstance(problem.init, str):
            runs[0] = attrs.evolve(runs[0], state=numbered(problem, runs[0].state))
        point = runs[0].state.point
        learned_r = point.r
        while (successor := problem.constraint.successor(point.weights, point.r)) is not None:
            problem = problem.replace(constraint=successor)
            runs.append(run(problem, self.step, problem.point(point.params, point.weights)))
            point = runs[-1].state.point
        converged = all(run.converged for run in runs)
        return Fit(
            [Member(problem.constraint, runs[-1].state, learned_r, converged, None, problem.objective)], runs
        )
