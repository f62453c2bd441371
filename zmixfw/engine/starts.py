"""Starts of several kinds, and short trial runs to choose among them.

A start is a set of responsibilities for the survey's rows, so it serves any kernel family.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from operator import add
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch, Rows
from zmixfw.constraints.base import even_weights, starting_r
from zmixfw.engine.clusters import (
    closeness,
    first_least,
    k_means,
    masked_centres,
    random_rows,
    squared_distances,
)
from zmixfw.engine.loop import Step, run
from zmixfw.engine.moves import moves, with_worst_rows
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Point, State
from zmixfw.engine.tree import Tree, whitened
from zmixfw.model import MixtureModel
from zmixfw.softmax import softmax
from zmixfw.survey import Survey

# Each round gives the surviving starts this many more steps, then keeps the better half.
TRIAL_ROUNDS = (4, 6)
TRIAL_TOL = 1e-3
MOVES_TRIED = 2  # in a row without gain, before the search ends
MAX_MOVES = 12
SEPARATION = 16.0  # nats for each column's worth of variance between clusters: of like fits, the clearer wins
PEAK_CANDIDATES = 256
MAX_TREE_KERNELS = 50
BACKGROUND_SHARE = 0.1


@attrs.frozen(eq=False)
class Starter:
    """Makes responsibilities (M, s) for the survey's rows, embedded as `points`."""

    points: Array
    survey: Survey
    r: Array
    rng: np.random.Generator
    trees: dict[float, Tree] = attrs.field(factory=dict)

    def _closeness(self, centres: Array, mask: Array) -> Array:
        """(s, M), and -inf where the row's class may not use the kernel."""
        # A class that the mask leaves without a kernel may use any that r allows.
        mask = np.where(mask.any(axis=0), mask, self.r > 0)
        scores = closeness(centres, self.points)
        if not mask.all():
            scores[np.vstack([~mask.T, np.zeros(len(mask), dtype=bool)])[self.survey.labels]] = -np.inf
        return scores

    def _k_means(self, mask: Array) -> Array:
        return self._closeness(masked_centres(self.points, self.survey, mask, self.rng), mask)

    def _nearest(self, scores: Array) -> Array:
        resp = np.zeros(scores.shape[::-1])
        resp[scores.argmax(axis=1), np.arange(len(scores))] = 1
        return resp

    def k_means(self) -> Array:
        return self._nearest(self._k_means(self.r > 0))

    def class_k_means(self) -> Array:
        owned = np.zeros(self.r.shape, dtype=bool)
        order = self.rng.permutation(self.r.shape[1])
        for j, access in enumerate(self.r[:, order]):
            loads = np.where(access == access.max(), owned.sum(axis=0)[order], np.inf)
            owned[j, order[loads.argmin()]] = True
        return self._nearest(self._k_means(owned))

    def _random_rows(self) -> Array:
        """The closeness (s, M) to different rows, drawn from the classes that each kernel may serve."""
        centres = masked_centres(self.points, self.survey, self.r > 0, self.rng, random_rows)
        return self._closeness(centres, self.r > 0)

    def rows(self) -> Array:
        return self._nearest(self._random_rows())

    def spread(self) -> Array:
        centres = masked_centres(self.points, self.survey, self.r > 0, self.rng, partial(k_means, rough=True))
        return self._nearest(self._closeness(centres, self.r > 0))

    def random(self) -> Array:
        """Broad kernels about random rows."""
        softmax(resp := np.ascontiguousarray(self._random_rows().T))
        return resp

    def tree(self, power: float) -> Array:
        """Model-based agglomeration, on columns whose correlations are undone to the given power."""
        survey, count = self.survey, len(self.r)
        if not self.r.all() or count > MAX_TREE_KERNELS:
            return self.k_means()
        if power not in self.trees or count > len(self.trees[power].merges) + 1:
            self.trees[power] = Tree.of(
                whitened(self.points, survey.weights, power), survey.weights, 2 * count
            )
        return np.asarray(self.trees[power].cut(count) == np.arange(count)[:, None], dtype=float)

    def peak(self) -> Array:
        """k-means, with its smallest kernel moved to the densest spot, where a tight cluster may hide."""
        scores = self._k_means(self.r > 0)
        j = first_least(self._nearest(scores) @ self.survey.weights)
        rows = np.flatnonzero(np.isfinite(scores[:, j]))
        size = max(len(rows) // 100, 10)
        if len(rows) > size:
            candidates = self.points[self.rng.permutation(rows)[:PEAK_CANDIDATES]]
            near = squared_distances(candidates, self.points[rows])
            radii = np.partition(near, size, axis=1)[:, size]
            best = first_least(radii + 1e-6)
            scores[rows, j] = np.where(near[best] <= radii[best] * (1 + 1e-9) + 1e-14, np.inf, -1e300)
        return self._nearest(scores)


KINDS: dict[str, Callable[[Starter], Array]] = {
    "class-kmeans": Starter.class_k_means,
    "kmeans": Starter.k_means,
    "random": Starter.random,
    "peak": Starter.peak,
    "rows": Starter.rows,
    "spread": Starter.spread,
    "hierarchical": partial(Starter.tree, power=0.5),
    "sphered": partial(Starter.tree, power=1.0),
}
FOR_CLASSES = ("class-kmeans", "random", "kmeans", "peak", "random", "class-kmeans", "random", "class-kmeans")
FOR_CLUSTERS = ("class-kmeans", "sphered", "hierarchical", "peak", "random", "kmeans", "random", "kmeans")


class _Tried(NamedTuple):
    """A start, and where a short run from it has got to."""

    origin: Point
    state: State


def choose_start(problem: Problem, step: Step) -> Point:
    """The given model, or the best of `problem.n_init` starts after short runs on the survey's rows."""
    if isinstance(problem.init, MixtureModel):
        if problem.init.n_kernels != problem.n_kernels:
            raise ValueError(
                f"The starting model has {problem.init.n_kernels} kernels, but {problem.n_kernels} are asked "
                "for. Change n_kernels, or start afresh."
            )
        return problem.point(problem.init.params, problem.init.weights)
    survey = problem.survey
    r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
    if not isinstance(problem.init, str):
        resp = np.zeros((len(survey.X), len(r)), order="F")
        resp[np.arange(len(resp)), problem.init] = survey.weights
        return point_from(problem, resp, r)
    starter = Starter(problem.kernel.embed(survey), survey, r, np.random.default_rng(problem.seed))
    usual = FOR_CLASSES if len(problem.classes) > 1 else FOR_CLUSTERS
    kinds = usual if problem.init == "auto" else (problem.init,)
    is_forced = ((r > 0).sum(axis=0) == 1).all() and not survey.totals[-1]
    points, seen = [], set()
    for attempt in range(1 if is_forced else problem.n_init):
        resp = starting_resp(problem, starter, kinds[attempt % len(kinds)])
        signature = frozenset(hash((row.tobytes(), own.tobytes())) for row, own in zip(resp, r, strict=True))
        if signature not in seen:
            seen.add(signature)
            points.append(point_from(problem, (resp * survey.weights).T, r))
    if is_forced or problem.n_init == 1:
        return points[0]
    best = _best_after_trials(_trial(problem, survey), step, points, starter.points)
    if kinds is usual:
        best = _after_moves(
            _trial(problem, with_worst_rows(survey, problem.model(best.state.point))), step, best
        )
    # A competition for the kernels is run again from its beginning, so that all of it is on record.
    return best.origin if problem.constraint.defines("update_r") else best.state.point


def large_start(problem: Problem) -> Point:
    """For many kernels, where trials and moves cost too much: rows drawn at random, or k-means.

    Random rows follow the density, and k-means finds every small cluster. Rows held out choose between them.
    """
    survey, r = problem.survey, starting_r(problem.constraint, problem.n_kernels, problem.classes)
    starter = Starter(problem.kernel.embed(survey), survey, r, np.random.default_rng(problem.seed))
    kinds = ["rows", "spread"] if problem.init == "auto" else [str(problem.init)]
    is_tested = np.arange(len(survey.X)) % 8 == 0
    starts = [
        point_from(problem, (starting_resp(problem, starter, kind) * (survey.weights * ~is_tested)).T, r)
        for kind in kinds
    ]
    X, labels, weights = (own[is_tested] for own in (survey.X, survey.labels, survey.weights))
    return max(starts, key=lambda start: weights @ problem.model(start).log_density(X, labels))


def starting_resp(problem: Problem, starter: Starter, kind: str) -> Array:
    """Responsibilities (M, s) of the named kind. A background kernel gets a share of every row."""
    r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
    placed = problem.kernel.roles(len(r)) >= 0
    placed |= not (r[placed] > 0).any(axis=0).all()
    if placed.all():
        return KINDS[kind](attrs.evolve(starter, r=r))
    resp = np.full((len(r), len(problem.survey.X)), BACKGROUND_SHARE)
    resp[placed] = KINDS[kind](attrs.evolve(starter, r=r[placed]))
    return resp


def improved(trial: Problem, step: Step, point: Point) -> Point:
    """The point after any split-and-merge moves that help."""
    return _after_moves(trial, step, _Tried(point, trial.expect(point))).state.point


def point_from(problem: Problem, resp: Array, r: Array) -> Point:
    """The start that weighted responsibilities (s, M) give."""
    survey, used = problem.survey, resp.any(axis=0)
    params = problem.kernel.init(survey.X, np.where(used, resp, 1e-9 * survey.weights[:, None]))
    problem.kernel.check_names(params, "init returned")
    firsts, by_label = [rows.start for rows in survey.runs], np.zeros((len(r), r.shape[1] + 1))
    by_label[:, survey.labels[firsts]] = np.add.reduceat(resp, firsts).T
    counts = by_label[:, :-1]
    # EM never revives a weight of 0, so each class gets a little of every kernel that it may use.
    counts += np.outer(used, counts.sum(axis=0)) / (4 * len(r))
    even = Point(params, problem.constraint.admit(even_weights(r), r), r)
    return problem.checked(even, Point(params, problem.constraint.update(even.weights, counts * (r > 0)), r))


def _trial(problem: Problem, survey: Survey) -> Problem:
    sample = survey.sample()
    max_iter = min(TRIAL_ROUNDS[-1], problem.max_iter)
    return problem.replace(rows=sample.rows, survey=sample, tol=TRIAL_TOL, max_iter=max_iter, journal=None)


def _best_after_trials(trial: Problem, step: Step, points: list[Point], embedded: Array) -> _Tried:
    origins = points
    for steps in TRIAL_ROUNDS:
        short = trial.replace(max_iter=min(steps, trial.max_iter))
        tried = [_Tried(old, run(short, step, new).state) for old, new in zip(origins, points, strict=True)]
        is_sound, merits = np.transpose([_standing(trial, own.state, embedded) for own in tried])
        losses = (merits.max() - merits) / trial.survey.weights.sum()
        tried = [tried[i] for i in np.lexsort((losses.round(7), -is_sound))[: -(-len(tried) // 2)]]
        origins, points = [own.origin for own in tried], [own.state.point for own in tried]
        if len(tried) == 1:
            break
    return tried[0]


def _after_moves(trial: Problem, step: Step, best: _Tried) -> _Tried:
    """Take split-and-merge moves for as long as a short run from one ends higher."""
    embedded = trial.kernel.embed(trial.survey)
    is_sound, merit = _standing(trial, trial.expect(best.state.point), embedded)
    for _ in range(MAX_MOVES):
        for resp in islice(moves(trial, best.state.point, embedded), MOVES_TRIED):
            state = run(trial, step, origin := point_from(trial, resp, best.origin.r)).state
            bar = is_sound, merit + 1 + TRIAL_TOL * resp.sum()
            if (standing := _standing(trial, state, embedded)) > bar:
                best, (is_sound, merit) = _Tried(origin, state), standing
                break
        else:
            break
    return best


def _standing(trial: Problem, state: State, embedded: Array) -> tuple[bool, float]:
    """Whether a start has no collapsed kernel, and its merit. Larger is better."""
    survey, model = trial.survey, trial.model(state.point)
    chances = model.kernel_posterior(survey.X, survey.labels)
    rows = chances.sum(axis=0)
    is_sound = not (trial.kernel.collapsed(model.params, rows) & (rows > 0.5)).any()
    if len(trial.classes) == 1:
        members = chances.T * survey.weights / survey.weights.sum()
        sums = members @ (embedded - members.sum(axis=0) @ embedded)
        between = ((sums**2).sum(axis=1) / members.sum(axis=1).clip(1e-300)).sum()
        return is_sound, state.objective + SEPARATION * between
    # The objective settles the choice between starts that classify equally well.
    return is_sound, discrimination(trial.rows, model) + 1e-3 * state.objective


def discrimination(rows: Rows, model: MixtureModel) -> float:
    """Σ log P(k | x) over the labelled rows. It ranks classifiers better than the likelihood does."""
    return float(rows.reduce(partial(_discrimination, model), add))


def _discrimination(model: MixtureModel, batch: Batch) -> float:
    chances = model.label_posterior(batch.X, batch.labels)
    terms = np.log(np.maximum(chances, 1e-12)) * (batch.labels >= 0)
    return float(terms.sum() if batch.weights is None else terms @ batch.weights)
