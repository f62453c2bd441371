"""A search that repairs kernels which sit on a decision boundary."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, concatenate, take
from zmixfw.constraints.combined import remasked
from zmixfw.engine import Fit, Point, Problem, State
from zmixfw.engine.compromise import Verdicts, find_compromises
from zmixfw.init.starts import discrimination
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
    """Fits, then repairs one kernel at a time, refitting under the fixed Z that results.

    A type 2 kernel is either given to one class, or split into a child for each of its classes. When that no
    longer helps, a kernel near a decision boundary is split in two. A repair is kept if it raises
    Σ log P(k | x) by more than the number of parameters that it adds, and the search stops when none does.
    `model_.parents` names the first-level kernel of each final one.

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
        if isinstance(init := problem.init, MixtureModel):  # it may have been split already
            constraint = problem.constraint if init.z.all() else remasked(problem.constraint, init.z)
            parents, problem = init.parents, problem.replace(n_kernels=init.n_kernels, constraint=constraint)
        fit = trainer.fit(problem, start)
        if len(fit.members) > 1:
            raise ValueError("Split needs a trainer of one model. Use LambdaAveraging(trainer='split').")
        parents = np.arange(len(fit.r)) if parents is None else parents
        while repair := _repair(problem, trainer, fit, budget):
            repaired, origins = repair
            fit, parents = attrs.evolve(repaired, runs=fit.runs + repaired.runs), parents[origins]
        return attrs.evolve(fit, members=[attrs.evolve(fit.members[0], parents=parents)])


def _score(problem: Problem, fit: Fit) -> float:
    model = fit.model(problem)
    return discrimination(problem.rows, model) - problem.kernel.n_parameters(model.params, problem.frozen)


def _refit(problem: Problem, trainer: Trainer, move: _Move) -> Fit:
    problem = problem.replace(constraint=remasked(problem.constraint, move.z), n_kernels=len(move.z))
    return trainer.fit(problem, problem.point(move.params, move.weights))


def _repair(problem: Problem, trainer: Trainer, fit: Fit, budget: int) -> tuple[Fit, Array] | None:
    """The first refit that does better, and the old kernel behind each of its kernels."""
    bar = _score(problem, fit) + 1
    trial = problem.replace(max_iter=min(TRIAL_STEPS, problem.max_iter), journal=None)
    for moves in _proposals(problem, fit.members[0].state, budget):
        scores = [_score(problem, _refit(trial, trainer, move)) for move in moves]
        if scores and max(scores) > bar:
            move = moves[int(np.argmax(scores))]
            if _score(problem, repaired := _refit(problem, trainer, move)) > bar:
                return repaired, move.origins
    return None


def _proposals(problem: Problem, state: State, budget: int) -> Iterator[list[_Move]]:
    """Sets of rival moves, the most promising set first."""
    verdicts = find_compromises(problem, state)
    worst = np.argsort(-verdicts.statistic, kind="stable")
    for j in worst[verdicts.types[worst] == 2][:KERNELS_TRIED]:
        classes = np.argsort(-state.counts[j] * verdicts.tested[j], kind="stable")[: verdicts.tested[j].sum()]
        gifts = () if "weights" in problem.frozen else _gifts(state.point, j, classes[:2])
        yield [*_splits(state.point, verdicts, j, classes, budget), *gifts]
    if len(state.counts) < budget and len(problem.classes) > 1:
        yield list(_halvings(problem, state.point))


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


def _halvings(problem: Problem, point: Point) -> Iterator[_Move]:
    """Each of the kernels that meet most misclassified rows is cut into a doubtful and a sure half."""
    survey, model, n_kernels = problem.survey, problem.model(point), len(point.r)
    is_in_class = survey.labels[:, None] == np.arange(model.n_classes)
    log_rival = np.where(is_in_class, -np.inf, model.class_log_posterior(survey.X)).max(axis=1)
    resp = model.kernel_posterior(survey.X, survey.labels) * survey.weights[:, None]
    exposure = resp + model.kernel_posterior(survey.X) * survey.weights[:, None]
    blame = (np.exp(log_rival) * (survey.labels >= 0)) @ exposure * (resp.sum(axis=0) > 1)
    for j in np.argsort(-blame, kind="stable")[: min(KERNELS_TRIED, np.count_nonzero(blame))]:
        sides = log_rival > np.quantile(log_rival, 0.5, weights=resp[:, j], method="inverted_cdf")
        halves = resp[:, j, None] * np.where(sides[:, None] == np.arange(2), 0.99, 0.01)
        origins = np.append(np.arange(n_kernels), j)
        params = take(point.params, origins)
        for name, values in problem.kernel.init(survey.X, halves).items():
            if name in problem.free_domains and not problem.free_domains[name].is_shared:
                params[name][[j, -1]] = values
        weights = point.weights[origins] / np.where(origins == j, 2, 1)[:, None]
        yield _Move(params, weights, point.r[origins] > 0, origins)
