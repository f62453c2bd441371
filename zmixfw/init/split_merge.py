"""Ways out of a poor start: merge two kernels, and spend the freed one where it gains most.

A move is a set of responsibilities for the survey's rows. Its worth is first estimated from `init` and
`log_density` alone, so it serves any family, and only promising moves are run.
"""

from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, log, normalise, slices, take
from zmixfw.compute.rows import Batch
from zmixfw.domains import Fixed
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Point
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey

MERGES_WEIGHED = 3
KERNELS_AT_ONCE = 32
WORST_ROWS = 64
LEAST_POSTERIOR = 1e-3  # a row with less has no say in how a kernel is cut or merged
HOPELESS = 0.15  # nats for each row of a merged pair: EM seldom regains a larger estimated loss


def with_worst_rows(survey: Survey, model: MixtureModel) -> Survey:
    """The survey with the rows that the model fits worst in all the data, which a sample may lack."""
    share = survey.weights.sum() / survey.totals.sum()
    if share > 0.5 or survey.soft is not None:
        return survey
    scores, X, labels, weights = survey.rows.reduce(partial(_worst_in, model), _worst_of)
    kept = model.log_density(survey.X, survey.labels) > scores.max() + 1e-9 * (1 + abs(scores.max()))
    pairs = zip((survey.X, survey.labels, survey.weights), (X, labels, weights * share), strict=True)
    X, labels, weights = (np.concatenate([old[kept], new]) for old, new in pairs)
    counts = np.append(survey.counts[kept], np.ones(len(scores)))
    order = labels.argsort(kind="stable")
    return attrs.evolve(
        survey, X=X[order], labels=labels[order], weights=weights[order], counts=counts[order]
    )


def _worst_in(model: MixtureModel, batch: Batch) -> tuple[Array, ...]:
    scores = model.log_density(batch.X, batch.labels)
    weights = np.ones(len(scores)) if batch.weights is None else batch.weights
    return _worst_of((scores, batch.X, batch.labels, weights))


def _worst_of(*found: tuple[Array, ...]) -> tuple[Array, ...]:
    scores, X, labels, weights = map(np.concatenate, zip(*found, strict=True)) if found[1:] else found[0]
    _, firsts, copies = np.unique(scores.astype(np.float32), return_index=True, return_inverse=True)
    rows = firsts[:WORST_ROWS]
    return scores[rows], X[rows], labels[rows], np.bincount(copies, weights)[:WORST_ROWS]


def moves(problem: Problem, point: Point, points: Array) -> Iterator[Array]:
    """Weighted responsibilities (s, M), the most promising first.

    Only kernels of one kind trade places. `points` are the survey's rows as the family embeds them.
    """
    survey, n_kernels = problem.survey, len(point.r)
    posterior = problem.posterior(point)[0].T
    resp = np.where(posterior > LEAST_POSTERIOR, posterior, 0) * survey.weights[:, None]
    kinds = problem.kinds(n_kernels)
    if not (pairs := _cheap_merges(posterior, survey.weights, kinds)):
        return
    # The merged pairs may be split too, as a pair may be cut the wrong way.
    wholes = np.column_stack([resp, *(resp[:, a] + resp[:, b] for a, b in pairs)])
    origins = take(point.params, np.array([*range(n_kernels), *(a for a, _ in pairs)]))
    gains, halves = _best_cuts(problem, wholes, origins, points)
    merged, others = slice(n_kernels, None), [b for _, b in pairs]
    costs = _gains(problem, wholes[:, merged], take(origins, merged), [resp[:, others]])[0].clip(0)
    found = []
    for place, ((a, b), cost) in enumerate(zip(pairs, costs, strict=True), n_kernels):
        others = [j for j in np.flatnonzero(kinds == kinds[a]).tolist() if j not in (a, b)]
        moved = abs(halves[:, place] - resp[:, b]).sum() / (wholes[:, place].sum() + 1e-300)
        again = [place] if 0.2 < moved < 0.8 or gains[place] > cost + 1 else []
        for target in [*again, *sorted(others, key=lambda j: -gains[j].round(6))[:1]]:
            if gains[target] - cost > -HOPELESS * wholes[:, place].sum() and halves[:, target].any():
                found.append((round(cost - gains[target], 6), a, b, target))
    for _, a, b, target in sorted(found):
        new = resp.copy()
        new[:, a] += new[:, b]
        new[:, b] = halves[:, target]
        new[:, a if target >= n_kernels else target] -= halves[:, target]
        yield new.clip(0)


def splits(problem: Problem, point: Point, points: Array) -> Iterator[Array]:
    """Responsibilities (M + 1, s) in which one kernel is cut in two, the most promising first."""
    survey = problem.survey
    posterior = problem.posterior(point)[0].T
    resp = np.where(posterior > LEAST_POSTERIOR, posterior, 0) * survey.weights[:, None]
    gains, halves = _best_cuts(problem, resp, point.params, points)
    roles = problem.kernel.roles(len(gains) + 1)
    gains = np.where(roles[:-1] == roles[-1], gains, -np.inf).round(6)
    for j in np.argsort(-gains, kind="stable")[: np.isfinite(gains).sum()]:
        new = np.column_stack([resp, halves[:, j]])
        new[:, j] -= halves[:, j]
        yield new.clip(0).T / survey.weights


def removals(problem: Problem, posterior: Array) -> list[Array]:
    """Responsibilities (M − 1, s) without one kernel, beginning with the one that would be missed least."""
    roles = problem.kernel.roles(len(posterior))
    order = np.argsort(_removal_losses(posterior.T, problem.survey.weights), kind="stable")
    rests = (np.delete(posterior, j, axis=0) for j in order[roles[order] == roles[-1]][:MERGES_WEIGHED])
    return [normalise(rest, 0, rest) for rest in rests if len(rest) and roles[-1] >= 0]


def _removal_losses(posterior: Array, weights: Array) -> Array:
    """(M,): about how much log-likelihood each kernel's loss would cost. `posterior` is (s, M)."""
    return np.asarray(weights @ -np.log(np.maximum(1 - posterior, 1e-12))).round(6)


def _cheap_merges(posterior: Array, weights: Array, kinds: Array) -> list[tuple[int, int]]:
    """The kernels that would be missed least, each after the kernel that it overlaps most."""
    pairs: list[tuple[int, int]] = []
    for b in np.argsort(_removal_losses(posterior, weights), kind="stable").tolist():
        alike = np.flatnonzero((kinds == kinds[b]) & (np.arange(len(kinds)) != b))
        if len(alike) and len(pairs) < MERGES_WEIGHED:
            a = int(alike[((weights * posterior[:, b]) @ posterior[:, alike]).astype(np.float32).argmax()])
            pairs += [] if (b, a) in pairs else [(a, b)]
    return pairs


def _best_cuts(problem: Problem, wholes: Array, origins: Arrays, points: Array) -> tuple[Array, Array]:
    """For each column of weights, what its best cut in two gains (m,), and one side of that cut (s, m)."""
    gains, halves = np.empty(wholes.shape[1]), np.empty_like(wholes)
    for some in slices(0, wholes.shape[1], KERNELS_AT_ONCE):
        cuts = np.zeros((3, *wholes[:, some].shape))
        for j, weights in enumerate(wholes.T[some]):
            if len(rows := np.flatnonzero(weights)) > 1:
                cuts[:, rows, j] = _cuts(points[rows], weights[rows]) * weights[rows]
        found = _gains(problem, wholes[:, some], take(origins, some), list(cuts))
        best, columns = found.round(6).argmax(axis=0), np.arange(found.shape[1])
        gains[some], halves[:, some] = found[best, columns], cuts[best, :, columns].T
    return gains, halves


def _cuts(points: Array, weights: Array) -> Array:
    """Three cuts (3, n) of the rows: along their main axis, in a column, and by distance from their mean."""
    shares = weights / weights.sum()
    centred = points - shares @ points
    order = centred.argsort(axis=0)
    ordered = np.take_along_axis(centred, order, axis=0)
    gaps = np.diff(ordered, axis=0)
    gaps[gaps < 1e-13 * abs(points).max(axis=0)] = 0
    # Counting the least gap as noise keeps a column of few values from looking like clusters.
    units = np.sqrt(shares @ centred**2 + np.min(gaps, axis=0, where=gaps > 0, initial=np.inf) ** 2 / 2)
    standard = centred / units
    lengths = np.einsum("nd,nd->n", standard, standard)
    axis = standard[lengths.astype(np.float32).argmax()]
    for _ in range(5):
        axis = (shares * (standard @ axis)) @ standard
        axis /= np.linalg.norm(axis) or 1
    below = shares[order].cumsum(axis=0)[:-1]
    between = (shares[order] * ordered / units).cumsum(axis=0)[:-1] ** 2 / (below * (1 - below)).clip(1e-15)
    place, column = divmod(int((between * (gaps > 0)).astype(np.float32).argmax()), len(units))
    sides = [
        standard @ axis > 1e-9,
        centred[:, column] > ordered[place, column] + gaps[place, column] / 2,
        lengths > shares @ lengths + 1e-9,
    ]
    return np.array(sides)


def _gains(problem: Problem, wholes: Array, origins: Arrays, cuts: list[Array]) -> Array:
    """(cuts, m): how much better two kernels fit each column of `wholes` (s, m) than one does.

    New kernels take what is not trained from `origins`, which has a kernel for each column.
    """
    survey, m = problem.survey, wholes.shape[1]
    parts = np.hstack([wholes, *(side for cut in cuts for side in (cut, (wholes - cut).clip(0)))])
    sizes = parts.sum(axis=0)
    params = problem.kernel.init(survey.X, np.where(sizes > 0, parts, 1e-9 * survey.weights[:, None]))
    fixed = (name for name, domain in problem.kernel.domains().items() if isinstance(domain, Fixed))
    params = {**params, **{name: origins[name][np.arange(len(sizes)) % m] for name in fixed}}
    evaluator, gains = evaluator_for(problem.kernel, params), np.zeros((len(cuts), m))
    with np.errstate(all="ignore"):
        priors = evaluator.log_prior().reshape(-1, m)
        for j, weights in enumerate(wholes.T):
            rows, kernels = np.flatnonzero(weights), np.arange(j, len(sizes), m)
            for block in (rows[some] for some in slices(0, len(rows), evaluator.block_rows)):
                joint = evaluator(survey.X[block], kernels)[0] + log(sizes[kernels, None] / sizes[j])
                gains[:, j] += (np.logaddexp(joint[1::2], joint[2::2]) - joint[0]) @ weights[block]
        gains += priors[1::2] + priors[2::2] - priors[0]
    unsound = problem.kernel.collapsed(params, survey.counts @ (parts > survey.weights[:, None] / 2)).reshape(
        -1, m
    )
    is_cut = (sizes.reshape(-1, m) > 0) & ~unsound
    return np.where(is_cut[1::2] & is_cut[2::2] & np.isfinite(gains), gains, -np.inf)
