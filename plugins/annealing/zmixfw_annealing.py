"""Deterministic annealing (Ueda and Nakano, 1998)."""

from typing import Any

from zmixfw import hookimpl
from zmixfw.arrays import Array
from zmixfw.engine import Fit, Point, Problem, run
from zmixfw.part import check_number
from zmixfw.softmax import softmax
from zmixfw.trainers import Trainer


class Tempered(Trainer):
    """EM on (1/β) Σ log Σ_j (r π p)^β plus the priors."""

    beta: float = 1.0

    def assign(self, log_joint: Array) -> Array:
        log_joint *= self.beta
        return softmax(log_joint) / self.beta


class Annealing(Trainer):
    """Raises the tempered objective for each of `betas` in turn, then the ordinary one (β = 1).

    Each tempered run takes at most `steps` iterations. Longer ones merge kernels that may never part again.
    """

    betas: Any = (0.6, 0.75, 0.9)
    steps: int = 10

    def validate(self) -> None:
        check_number("steps", self.steps, 1, whole=True)
        for beta in self.betas:
            check_number("Each of betas", beta, 0, 1, above=True)

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        point, runs = start or self.start(problem), []
        for beta in self.betas:
            stage = Tempered(beta=beta)
            tempered = problem.replace(assign=stage.assign, max_iter=min(self.steps, problem.max_iter))
            runs.append(run(tempered, stage.step, point))
            point = runs[-1].state.point
        final = super().fit(problem, point)
        return Fit(final.members, runs + final.runs)


@hookimpl
def zmixfw_trainers() -> dict[str, type[Trainer]]:
    return {"annealing": Annealing}
