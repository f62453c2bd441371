"""From responsibilities to starting points, and short trial runs to choose among them."""

from functools import partial
from itertools import islice
from operator import add
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, concatenate, slices
from zmixfw.compute.rows import Batch, Rows
from zmixfw.constraints.base import even_weights, starting_r
from zmixfw.engine.loop import Step, run
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Point, State
from zmixfw.init.methods import FOR_CLASSES, FOR_CLUSTERS, KINDS, Starter
from zmixfw.init.ordering import in_schemes_order
from zmixfw.init.split_merge import moves, with_worst_rows
from zmixfw.kernels.base import check_names
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey

# Each round gives the surviving starts this many more steps, then keeps the better half.
TRIAL_ROUNDS = (4, 6)
TRIAL_TOL = 1e-3
MOVES_TRIED = 2  # in a row without gain, before the search ends
MAX_MOVES = 12
SEPARATION = 16.0  # nats for each column's worth of variance between clusters: of like fits, the clearer wins
KERNELS_AT_ONCE = 128
BACKGROUND_SHARE = 0.1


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
        return _given_start(problem, problem.init)
    survey = problem.survey
    r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
    if not isinstance(problem.init, str):
        return _point_from_kernels(problem, problem.init, survey.weights, r)
    if ((r > 0).sum(axis=0) == 1).all() and not survey.totals[-1]:
        return _point_from_kernels(problem, r.argmax(axis=0)[survey.labels], survey.weights, r)
    starter = Starter.of(problem)
    usual = FOR_CLASSES if len(problem.classes) > 1 else FOR_CLUSTERS
    kinds = usual if problem.init == "auto" else (problem.init,)
    points, seen = [], set()
    for attempt in range(problem.n_init):
        resp = starting_resp(problem, starter, kinds[attempt % len(kinds)])
        signature = frozenset(
            hash((row.tobytes(), access.tobytes())) for row, access in zip(resp, r, strict=True)
        )
        if signature not in seen:
            seen.add(signature)
            points.append(point_from(problem, (resp * survey.weights).T, r))
    if problem.n_init == 1:
        return points[0]
    best = _best_after_trials(_trial(problem, survey), step, points, starter.points)
    if kinds is usual:
        best = _after_moves(
            _trial(problem, with_worst_rows(survey, problem.model(best.state.point))), step, best
        )
    # A competition for the kernels is run again from its beginning, so that all of it is on record.
    return best.origin if problem.constraint.defines("update_r") else best.state.point


def _given_start(problem: Problem, model: MixtureModel) -> Point:
    r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
    given = in_schemes_order(problem, Point(model.params, model.weights, r))
    point = problem.point(given.params, given.weights)
    for restriction in problem.restrictions:
        name = restriction.name
        if name in problem.frozen and not np.allclose(point.params[name], given.params[name], 1e-8, 0):
            raise ValueError(f"The start's {name!r} are frozen, but {restriction} does not allow them.")
    return point


def large_start(problem: Problem) -> Point:
    """For many kernels, where trials and moves cost too much: rows drawn at random, or k-means.

    Random rows follow the density, and k-means finds every small cluster. Rows held out choose between them.
    """
    survey, r = problem.survey, starting_r(problem.constraint, problem.n_kernels, problem.classes)
    starter = Starter.of(problem)
    is_tested = np.arange(len(survey.X)) % 8 == 0

    def start(kind: str, weights: Array) -> Point:
        return point_from(problem, (starting_resp(problem, starter, kind) * weights).T, r)

    def score(point: Point) -> float:
        densities = problem.model(point).log_density(survey.X[is_tested], survey.labels[is_tested])
        return float(survey.weights[is_tested] @ densities)

    if problem.init != "auto":
        return start(str(problem.init), survey.weights)
    by_rows, spread = (start(kind, survey.weights * ~is_tested) for kind in ("rows", "spread"))
    return by_rows if score(by_rows) > score(spread) else start("kmeans", survey.weights)


def starting_resp(problem: Problem, starter: Starter, kind: str) -> Array:
    """Responsibilities (M, s) of the named kind.

    A background kernel gets a share of every row. With k-means, it gets all of the scattered ones.
    """
    r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
    placed = problem.kernel.roles(len(r)) >= 0
    placed |= not (r[placed] > 0).any(axis=0).all()
    if placed.all():
        return KINDS[kind](attrs.evolve(starter, r=r))
    survey = problem.survey
    is_scattered = (
        starter.scattered_rows() if kind.endswith("kmeans") else np.zeros(len(survey.X), dtype=bool)
    )
    dense = attrs.evolve(survey, weights=survey.weights * np.where(is_scattered, 1e-6, 1))
    resp = np.tile(np.where(is_scattered, 1, BACKGROUND_SHARE), (len(r), 1))
    resp[placed] = KINDS[kind](attrs.evolve(starter, r=r[placed], survey=dense)) * np.where(
        is_scattered, 1e-6, 1
    )
    return resp


def point_from(problem: Problem, resp: Array, r: Array) -> Point:
    """The start that weighted responsibilities (s, M) give."""
    survey = problem.survey
    firsts, by_label = [rows.start for rows in survey.runs], np.zeros((len(r), r.shape[1] + 1))
    by_label[:, survey.labels[firsts]] = np.add.reduceat(resp, firsts).T
    return _weighted(problem, _params_from(problem, slice(None), resp), by_label, r)


def _point_from_kernels(problem: Problem, kernels: Array, weights: Array, r: Array) -> Point:
    """The same from one kernel for each row. Where it can, it starts a few at a time, from their own rows."""
    survey, family, by_label = problem.survey, problem.kernel, np.zeros((len(r), r.shape[1] + 1))
    np.add.at(by_label, (kernels, survey.labels), weights)
    are_apart = family.is_separable and not family.roles(len(r)).any() and not survey.missing.any()
    parts = []
    for some in slices(0, len(r), KERNELS_AT_ONCE if are_apart and by_label.any(axis=1).all() else len(r)):
        rows = np.flatnonzero((kernels >= some.start) & (kernels < some.stop))
        resp = np.zeros((len(rows), some.stop - some.start), order="F")
        resp[np.arange(len(rows)), kernels[rows] - some.start] = weights[rows]
        parts.append(_params_from(problem, rows, resp))
    return _weighted(problem, concatenate(parts), by_label, r)


def _params_from(problem: Problem, rows: Index, resp: Array) -> Arrays:
    if not (used := resp.any(axis=0)).all():
        resp = np.where(used, resp, 1e-9 * problem.survey.weights[rows, None])
    params = problem.kernel.init(problem.survey.X[rows], resp)
    check_names(problem.kernel, params, "init returned")
    return params


def _weighted(problem: Problem, params: Arrays, by_label: Array, r: Array) -> Point:
    used = by_label.any(axis=1)
    counts = by_label[:, :-1]
    # EM never revives a weight of 0, so each class gets a little of every kernel that it may use.
    counts += np.outer(used, counts.sum(axis=0)) / (4 * len(r))
    even = Point(params, problem.constraint.admit(even_weights(r), r), r)
    point = problem.checked(even, Point(params, problem.constraint.update(even.weights, counts * (r > 0)), r))
    return problem.admitted(in_schemes_order(problem, point))


def _trial(problem: Problem, survey: Survey) -> Problem:
    sample = survey.sample()
    max_iter = min(TRIAL_ROUNDS[-1], problem.max_iter)
    return problem.replace(rows=sample.rows, survey=sample, tol=TRIAL_TOL, max_iter=max_iter, journal=None)


def _best_after_trials(trial: Problem, step: Step, points: list[Point], embedded: Array) -> _Tried:
    origins = points
    for steps in TRIAL_ROUNDS:
        short = trial.replace(max_iter=min(steps, trial.max_iter))
        tried = [_Tried(old, run(short, step, new).state) for old, new in zip(origins, points, strict=True)]
        is_sound, scores = np.transpose([_start_score(trial, attempt.state, embedded) for attempt in tried])
        losses = (scores.max() - scores) / trial.survey.weights.sum()
        tried = [tried[i] for i in np.lexsort((losses.round(7), -is_sound))[: round(len(tried) / 2) or 1]]
        origins, points = [attempt.origin for attempt in tried], [attempt.state.point for attempt in tried]
        if len(tried) == 1:
            break
    return tried[0]


def _after_moves(trial: Problem, step: Step, best: _Tried) -> _Tried:
    """Take split-and-merge moves for as long as a short run from one ends higher."""
    embedded = trial.kernel.embed(trial.survey)
    is_sound, score = _start_score(trial, trial.expect(best.state.point), embedded)
    for _ in range(MAX_MOVES):
        for resp in islice(moves(trial, best.state.point, embedded), MOVES_TRIED):
            state = run(trial, step, origin := point_from(trial, resp, best.origin.r)).state
            bar = is_sound, score + 1 + TRIAL_TOL * resp.sum()
            if (reached := _start_score(trial, state, embedded)) > bar:
                best, (is_sound, score) = _Tried(origin, state), reached
                break
        else:
            break
    return best


def _start_score(trial: Problem, state: State, embedded: Array) -> tuple[bool, float]:
    """Whether a start has no collapsed kernel, and its score. Larger is better."""
    survey, model = trial.survey, trial.model(state.point)
    posterior = model.kernel_posterior(survey.X, survey.labels)
    rows = survey.counts @ posterior
    is_sound = not (trial.kernel.collapsed(model.params, rows) & (rows > 0.5)).any()
    if len(trial.classes) == 1:
        members = posterior.T * survey.weights / survey.weights.sum()
        sums = members @ (embedded - members.sum(axis=0) @ embedded)
        between = ((sums**2).sum(axis=1) / members.sum(axis=1).clip(1e-300)).sum()
        return is_sound, state.objective + SEPARATION * between
    # The objective settles the choice between starts that classify equally well.
    return is_sound, discrimination(trial.rows, model) + 1e-3 * state.objective


def discrimination(rows: Rows, model: MixtureModel) -> float:
    """Σ log P(k | x) over the labelled rows. It ranks classifiers better than the likelihood does."""
    return float(rows.reduce(partial(_discrimination, model), add))


def _discrimination(model: MixtureModel, batch: Batch) -> float:
    posterior = model.label_posterior(batch.X, batch.targets)
    terms = np.log(np.maximum(posterior, 1e-12)) * (batch.labels >= 0)
    return float(terms.sum() if batch.weights is None else terms @ batch.weights)
