"""An E-step in which each row meets only a short list of kernels.

Rows are grouped by the kernel that last suited them best, and each group has one list.
"""

from collections.abc import Mapping
from functools import partial
from operator import add, or_
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, log, slices
from zmixfw.compute.rows import Batch
from zmixfw.compute.threads import ordered_reduce
from zmixfw.engine.estep import Sums
from zmixfw.engine.problem import Objective, Problem
from zmixfw.engine.state import Point, State
from zmixfw.kernels.evaluator import Block, Evaluator
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.softmax import softmax

SCOUTS = 2048  # rows of the survey that meet every kernel in a step, to find newcomers for the lists


class Routes(NamedTuple):
    """Each of `lists` (M, C) starts with its group's own kernel. `groups` has each batch's, by its key."""

    lists: Array
    groups: Mapping[int, Array]

    def remembered(self, prefix: str) -> dict[str, Array]:
        keys, groups = np.array(list(self.groups)), list(self.groups.values())
        arrays = {
            "lists": self.lists,
            "keys": keys,
            "sizes": np.array([len(batch_groups) for batch_groups in groups]),
        }
        return {
            prefix + name: values for name, values in {**arrays, "groups": np.concatenate(groups)}.items()
        }

    @classmethod
    def recalled(cls, memory: Mapping[str, Any], prefix: str) -> "Routes":
        groups = np.split(memory[prefix + "groups"], memory[prefix + "sizes"].cumsum()[:-1])
        return cls(memory[prefix + "lists"], dict(zip(memory[prefix + "keys"].tolist(), groups, strict=True)))


@attrs.frozen(eq=False, kw_only=True)
class Shortlisted(Objective):
    """Σ log Σ r π p over each row's list alone, plus the log priors: a lower bound on the objective.

    `expect` stays exact. A state's memory has the routes that it "used", and the "next" ones to try.
    """

    width: int

    def restore(self, problem: Problem, point: Point, memory: Mapping[str, Any]) -> State:
        if memory:
            return self.along(problem, point, Routes.recalled(memory, "used "))
        evaluator, log_mix = evaluator_for(problem.solver, point.params), log(problem.mix(point))
        n_kernels = len(log_mix)
        others = (np.arange(n_kernels)[:, None] + np.arange(min(self.width, n_kernels))) % n_kernels
        lists = _relisted(others, np.zeros(others.shape), _scouted(problem, evaluator, log_mix, slice(None)))
        groups: dict[int, Array] = problem.rows.joined().reduce(
            lambda batch: {batch.key: _best(evaluator, log_mix, batch)}, or_
        )
        return self.along(problem, point, Routes(lists, groups))

    def along(self, problem: Problem, point: Point, routes: Routes) -> State:
        evaluator, log_mix = evaluator_for(problem.solver, point.params), log(problem.mix(point))
        sums, credits, groups = problem.rows.joined().reduce(_Step(evaluator, log_mix, routes), _Step.merge)
        state = self.state(problem, point, evaluator, sums.finished(evaluator))
        memory = {
            **routes.remembered("used "),
            **Routes(routes.lists, groups).remembered("next "),
            "credits": credits,
        }
        return attrs.evolve(state, memory=memory)

    def explored(self, problem: Problem, point: Point, state: State) -> Routes:
        """Each row in the group of its best kernel, and newcomers in place of each list's least used."""
        lists, groups = Routes.recalled(state.memory, "next ")
        rows = np.sort(state.rng.permutation(len(problem.survey.X))[:SCOUTS])
        found = _scouted(problem, evaluator_for(problem.solver, point.params), log(problem.mix(point)), rows)
        return Routes(_relisted(lists, state.memory["credits"], found), groups)


def _joints(evaluator: Evaluator, log_mix: Array, X: Array, labels: Array) -> Any:
    for rows in slices(0, len(X), max(min(evaluator.block_rows, 2**19 // len(log_mix)), 1)):
        with np.errstate(all="ignore"):
            joint, block_labels = evaluator(X[rows], slice(None))[0], labels[rows]
            joint += log_mix[:, block_labels[:1] if block_labels[0] == block_labels[-1] else block_labels]
        yield joint


def _best(evaluator: Evaluator, log_mix: Array, batch: Batch) -> Array:
    def best(rows: slice) -> list[Array]:
        joints = _joints(evaluator, log_mix, batch.take(rows).X, batch.labels[rows])
        return [(joint == joint.max(axis=0)).argmax(axis=0) for joint in joints]

    return np.hstack(ordered_reduce(best, add, slices(0, len(batch.labels), 2**14))).astype(np.int16)


def _scouted(problem: Problem, evaluator: Evaluator, log_mix: Array, rows: Any) -> Array:
    """(n, 6): the best kernels for some of the survey's rows, in order."""
    survey, count, found = problem.survey, min(6, len(log_mix)), []
    for joint in _joints(evaluator, log_mix, np.asfortranarray(survey.X[rows]), survey.labels[rows]):
        joint, places = np.ascontiguousarray(joint.T), np.arange(joint.shape[1])
        found.append(best := np.empty((len(joint), count), dtype=int))
        for rank in range(count):
            best[:, rank] = joint.argmax(axis=1)
            joint[places, best[:, rank]] = -np.inf
    return np.vstack(found)


def _relisted(lists: Array, credits: Array, scouted: Array) -> Array:
    """A list keeps its better part. Next come its scouts' kernels, then its best neighbours' own."""
    n_kernels, width = lists.shape
    credits = np.column_stack([np.full(n_kernels, np.inf), credits[:, 1:].astype(np.float32)])
    ranked = np.take_along_axis(lists, np.argsort(-credits, axis=1, kind="stable"), axis=1)
    kept, group_numbers = max(2 * width // 3, 1) if credits[:, 1:].any() else 1, np.arange(n_kernels)[:, None]
    offers = [
        (group_numbers, ranked[:, :kept]),
        (scouted[:, :1], scouted[:, 1:]),
        (scouted[:, 1:3].reshape(-1, 1), scouted.repeat(scouted[:, 1:3].shape[1], axis=0)),
        (ranked[:, 1:4], group_numbers),
        (group_numbers, ranked[ranked[:, 1:4], 1:4].reshape(n_kernels, -1)),
        (group_numbers, ranked[:, kept:]),
    ]
    pairs = np.hstack([(groups * n_kernels + kernels).T.ravel() for groups, kernels in offers])
    pairs = pairs[np.sort(np.unique(pairs, return_index=True)[1])]
    pairs = pairs[np.argsort(pairs // n_kernels, kind="stable")]
    firsts = np.searchsorted(pairs // n_kernels, group_numbers)
    return np.asarray(pairs[firsts + np.arange(width)] % n_kernels)


_Found = tuple[Sums, Array, dict[int, Array]]


@attrs.frozen(eq=False)
class _Step:
    """Gives a batch's sums, the credit (M, C) that each list's kernels earn, and each row's best kernel."""

    evaluator: Evaluator
    log_mix: Array
    routes: Routes

    @staticmethod
    def merge(left: _Found, right: _Found) -> _Found:
        return left[0].merge(right[0]), left[1] + right[1], left[2] | right[2]

    def __call__(self, batch: Batch) -> _Found:
        lists, groups = self.routes.lists, self.routes.groups[batch.key]
        order, ends = groups.argsort(kind="stable"), np.bincount(groups, minlength=len(lists)).cumsum()
        X, labels, assign = batch.X, batch.labels[order], partial(softmax, repeats=len(lists))
        weights = np.ones(len(X)) if batch.weights is None else batch.weights[order]
        objective, counts, credits = 0.0, np.zeros(self.log_mix.shape), np.zeros(lists.shape)
        best, totals = np.empty(len(X), np.int16), dict[str, Array]()
        with np.errstate(all="ignore"):  # the caller checks that the objective is finite
            for group, (start, stop) in enumerate(zip([0, *ends.tolist()], ends.tolist(), strict=False)):
                kernels = lists[group]
                for rows in slices(start, stop, self.evaluator.block_rows):
                    block_labels = labels[rows]
                    is_mixed = block_labels[0] != block_labels[-1]
                    log_mix = self.log_mix[kernels[:, None], block_labels if is_mixed else block_labels[:1]]
                    resp, terms, summarise = self.evaluator.posterior(
                        Block(X.take(order[rows], axis=0), kernels, log_mix, assign)
                    )
                    best[rows] = kernels[resp.argmax(axis=0)]
                    credits[group] += np.sqrt(np.sqrt(resp)) @ weights[rows]  # near misses count too
                    objective += float(terms @ weights[rows])
                    if batch.weights is not None:
                        resp *= weights[rows]
                    firsts = np.flatnonzero(np.diff(block_labels, prepend=-2)) if is_mixed else [0]
                    counts[kernels[:, None], block_labels[firsts]] += np.add.reduceat(resp, firsts, axis=1)
                    for name, values in summarise(resp).items():
                        if name not in totals:
                            totals[name] = np.zeros((len(lists), *values.shape[1:]))
                        totals[name][kernels] += values
        best[order] = best.copy()
        return Sums(float(objective), counts, totals), credits, {batch.key: best}
