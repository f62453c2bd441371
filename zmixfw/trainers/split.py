"""A search that repairs kernels which sit on a decision boundary."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, concatenate, take
from zmixfw.constraints import FixedZ
from zmixfw.engine import Fit, Point, Problem
from zmixfw.engine.compromise import Verdicts, find_compromises
from zmixfw.engine.starts import discrimination
from zmixfw.model import MixtureModel
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.trainers.base import Trainer

KERNELS_TRIED = 4  # in one round, before the search gives up
TRIAL_STEPS = 5


class _Move(NamedTuple):
    """New kernels, with the old kernel that each comes from."""

    params: Arrays
    weights: Array
    z: Array
    origins: Array


class Split(Trainer):
    """Fits, then repairs type 2 kernels one at a time, refitting under the fixed Z that results.

    A repair either gives the kernel to one class, or splits it into a child for each of its classes. It is
    kept if it raises Σ log P(k | x) by more than the number of parameters that it adds. The search stops when
    no repair does. `model_.parents` names the first-level kernel of each final one.

    Args:
        max_kernels: The budget. Default: twice `n_kernels`, which is the number that it starts with.
        trainer: What does each fit, as a name or an instance. Default: "squarem".

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> y = np.arange(200) % 2
        >>> X = np.random.default_rng(0).normal(3 * y)[:, None]
        >>> MixtureClassifier(1, constraint="shared", trainer=Split()).fit(X, y).model_.parents
        array([0, 0])
    """

    max_kernels: int | None = None
    trainer: Any = "squarem"

    def validate(self) -> None:
        resolve(Trainer, self.trainer)
        if self.max_kernels is not None:
            check_number("max_kernels", self.max_kernels, 1, whole=True)

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        budget, trainer = self.max_kernels or 2 * problem.n_kernels, resolve(Trainer, self.trainer)
        if budget < problem.n_kernels:
            raise ValueError(f"max_kernels is {budget}, below the {problem.n_kernels} kernels to start with.")
        parents = None
        if isinstance(problem.init, MixtureModel):
            problem, parents = problem.replace(n_kernels=problem.init.n_kernels), problem.init.parents
        fit = trainer.fit(problem, start)
        if len(fit.members) > 1:
            raise ValueError("Split needs a trainer of one model. Use LambdaAveraging(trainer='split').")
        parents = np.arange(len(fit.r)) if parents is None else parents
        while repair := _repair(problem, trainer, fit, budget):
            repaired, origins = repair
            fit, parents = Fit(repaired.members, fit.runs + repaired.runs), parents[origins]
        return Fit([attrs.evolve(fit.members[0], parents=parents)], fit.runs)


def _merit(problem: Problem, fit: Fit) -> float:
    model = fit.model(problem)
    return discrimination(problem.rows, model) - problem.kernel.n_parameters(model.params, problem.frozen)


def _refit(problem: Problem, trainer: Trainer, move: _Move) -> Fit:
    problem = problem.replace(constraint=FixedZ(z=move.z.astype(int)), n_kernels=len(move.z))
    return trainer.fit(problem, problem.point(move.params, move.weights))


def _repair(problem: Problem, trainer: Trainer, fit: Fit, budget: int) -> tuple[Fit, Array] | None:
    """The first fit that does better, trying the worst kernels first."""
    state = fit.members[0].state
    verdicts, bar = find_compromises(problem, state), _merit(problem, fit) + 1
    trial = problem.replace(max_iter=min(TRIAL_STEPS, problem.max_iter), journal=None)
    worst = np.argsort(-verdicts.statistic, kind="stable")
    for j in worst[verdicts.types[worst] == 2][:KERNELS_TRIED]:
        classes = np.argsort(-state.counts[j] * verdicts.tested[j], kind="stable")[: verdicts.tested[j].sum()]
        moves = list(_splits(state.point, verdicts, j, classes, budget))
        if "weights" not in problem.frozen:
            moves += _gifts(state.point, j, classes[:2])
        merits = [_merit(problem, _refit(trial, trainer, move)) for move in moves]
        if merits and max(merits) > bar:
            move = moves[int(np.argmax(merits))]
            if _merit(problem, repaired := _refit(problem, trainer, move)) > bar:
                return repaired, move.origins
    return None


def _splits(point: Point, verdicts: Verdicts, j: int, classes: Array, budget: int) -> Iterator[_Move]:
    """Kernel j keeps its main class, and the next ones get a child each as far as the budget allows."""
    n_kernels, n_classes = point.r.shape
    leavers = classes[1 : 1 + max(budget - n_kernels, 0)]
    if not len(leavers):
        return
    places = (verdicts.tested.cumsum() - 1).reshape(n_kernels, n_classes)[j, leavers]
    origins = np.append(np.arange(n_kernels), np.full(len(leavers), j))
    z = np.vstack([point.r > 0, np.eye(n_classes, dtype=bool)[leavers]])
    z[j, leavers] = False
    params = concatenate([point.params, take(verdicts.refitted, places)])
    yield _Move(params, point.weights[origins] * z, z, origins)


def _gifts(point: Point, j: int, classes: Array) -> Iterator[_Move]:
    """Kernel j goes to one class, if each of the others has another kernel to turn to."""
    for k in classes:
        z = point.r > 0
        z[j] = np.arange(z.shape[1]) == k
        if z.any(axis=0).all():
            yield _Move(point.params, point.weights, z, np.arange(len(z)))
