"""Properties of a stochastic trainer's draws. Each docstring says what usually causes a failure."""

from collections.abc import Iterator

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.engine import Objective, Point, Problem
from zmixfw.testing.case import CannotJudge, Case, judge_if, require
from zmixfw.trainers import HardEM

N_STEPS = 200
MAX_DEVIATIONS = 5


def draws_are_fresh_and_unbiased(case: Case) -> None:
    """A step seeds its generator alike each time, or draws by other odds than the posteriors."""
    problem = case.problem()
    judge_if(not problem.is_monotone and problem.raises_likelihood, "the trainer is not stochastic")
    judge_if(case.situation == "plain", "it needs ordinary rows")
    params = {name: values * (1 if name == "means" else 9) for name, values in case.start.params.items()}
    outcomes = np.array(list(_steps(case, problem, problem.point(params, case.start.weights))))
    for drawn, expected, likeliest in outcomes.transpose(1, 2, 0, 3, 4):
        if np.allclose(drawn, drawn.round()) and not np.allclose(drawn, likeliest):
            require(np.ptp(drawn, axis=0).max() > 0.5, f"{N_STEPS} steps from one point make the same draws")
            errors = drawn - expected
            bias, noise = abs(errors.mean(axis=0)), errors.std(axis=0) / np.sqrt(N_STEPS)
            require(
                (bias <= MAX_DEVIATIONS * noise + 0.05).all(),
                f"on average, a kernel draws {bias.max():.3g} rows more or fewer than its posteriors say",
            )
            return
    raise CannotJudge("no step gives each row to one kernel at random")


def _steps(case: Case, problem: Problem, start: Point) -> Iterator[list[list[Array]]]:
    """For the rows behind each step's weights, and for those after it: as drawn, expected and likeliest."""
    references = [problem.replace(objective=Objective()), problem.replace(assign=HardEM().assign)]
    before = [reference.expect(start).counts for reference in references]
    for step in range(N_STEPS):
        # A generator may take its seed from the densities, so no two are exactly alike.
        params = {name: values * (1 + 1e-10 * step) for name, values in start.params.items()}
        state = problem.objective.restore(problem, attrs.evolve(start, params=params), {})
        state = case.trainer.step(problem, attrs.evolve(state, iteration=step))
        after = [reference.expect(state.point).counts for reference in references]
        yield [[state.point.weights * problem.survey.totals[:-1], *before], [state.counts, *after]]
