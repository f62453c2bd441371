"""The contract for a trainer."""

from typing import ClassVar

import attrs

from zmixfw.arrays import Array, normalise
from zmixfw.constraints import Constraint
from zmixfw.engine import Fit, Member, Objective, Point, Problem, State, run
from zmixfw.init.ordering import numbered
from zmixfw.init.starts import choose_start
from zmixfw.part import Part
from zmixfw.softmax import softmax

MAX_PHASES = 1000


class Trainer(Part):
    """Turns a problem into a model.

    An iterative trainer overrides `step`, `assign` or `objective`. A composite one overrides `fit`, and calls
    other trainers or `zmixfw.engine.run`.

    Attributes:
        is_monotone: Set it to False if the objective may fall within a run, as with a stochastic step. A run
            then ends when the objective levels off.
        raises_likelihood: Set it to False if the steps aim at something other than `assign`'s terms plus the
            log priors. A subclass of `Objective` says that by itself.
        indifference: Unless the user gives `tol`, a run on many rows also ends when its last third gains less
            than this many nats for each parameter. Leave it at 0 if the steps can be slow and still matter.

    Example:
        >>> class TwoSteps(Trainer):
        ...     def step(self, problem, state):
        ...         return super().step(problem, super().step(problem, state))
    """

    kind: ClassVar[str] = "trainer"
    is_monotone = True
    raises_likelihood = True
    indifference = 0.0

    def assign(self, log_joint: Array) -> Array:
        """Overwrite log(r π p), (m, n), with responsibilities. Return each row's term of the objective."""
        return softmax(log_joint)

    def objective(self) -> Objective:
        """What this trainer's runs climb. Default: the terms that `assign` returns, plus the log priors."""
        return Objective(softmax if type(self).assign is Trainer.assign else self.assign)

    def step(self, problem: Problem, state: State) -> State:
        """One iteration. Default: an M-step, then an E-step."""
        return problem.expect(problem.maximise(state))

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` for a family or a scheme that it does not serve. `fit` calls this first."""

    def prepared(self, problem: Problem) -> Problem:
        """The problem with this trainer's objective, and with what it declares."""
        return problem.replace(
            objective=self.objective(),
            indifference=self.indifference,
            is_monotone=problem.is_monotone and self.is_monotone,
            raises_likelihood=problem.raises_likelihood and self.raises_likelihood,
        )

    def start(self, problem: Problem) -> Point:
        """The given model, or the best of several starts after short runs."""
        return choose_start(self.prepared(problem), self.step)

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        """Run to convergence under the problem's scheme, and then under each successor that it names."""
        self.check(problem := self.prepared(problem))
        return self.fit_from(problem, start or self.start(problem), renumbers=start is None)

    def fit_from(self, problem: Problem, start: Point, renumbers: bool) -> Fit:
        """The runs of `fit`. Kernels are numbered by the usual rule unless the user gave the start."""
        problem = self.prepared(problem)
        runs = [run(problem, self.step, start)]
        if renumbers and isinstance(problem.init, str):
            runs[0] = attrs.evolve(runs[0], state=numbered(problem, runs[0].state))
        learned_r = runs[0].state.point.r
        while successor := _successor(problem, runs[-1].state):
            if len(runs) == MAX_PHASES:
                raise ValueError(
                    f"{type(successor).__name__}.successor never gives None, so training cannot end."
                )
            problem, point = problem.replace(constraint=successor), runs[-1].state.point
            runs.append(run(problem, self.step, problem.point(point.params, point.weights)))
        converged = all(run.converged for run in runs)
        return Fit(
            [Member(problem.constraint, runs[-1].state, learned_r, converged, None, problem.objective)], runs
        )


def _successor(problem: Problem, state: State) -> Constraint | None:
    point = state.point
    # A prior can keep a weight up that no row asks for.
    shares = normalise(state.counts, 0, point.weights) if problem.has_shaped_weights else point.weights
    return problem.constraint.successor(shares, point.r)
