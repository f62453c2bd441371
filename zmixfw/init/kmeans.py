"""Weighted k-means on a survey's rows, within the classes that each kernel may serve."""

from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.survey import Survey

LLOYD_STEPS = 6
MAX_SPARE_SEEDS = 24
ROUGH_GROUPS = 10
ROWS_PER_GROUP = 5


def squared_distances(centres: Array, points: Array, norms: Any = None) -> Array:
    """(m, n). `norms` are the points' squared lengths, if known."""
    distances: Array = (-2 * centres) @ points.T
    distances += np.einsum("md,md->m", centres, centres)[:, None]
    distances += np.einsum("nd,nd->n", points, points) if norms is None else norms
    return np.maximum(distances, 0, out=distances)


def draw(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Indices drawn in proportion to `weights`, with replacement."""
    cumulative = weights.cumsum()
    drawn: Array = cumulative.searchsorted(rng.random(count) * cumulative[-1])
    return drawn


def first_least(values: Array) -> int:
    """argmin, with near ties going to the first, so that rounding cannot change a start."""
    least = values.min()
    return int((values <= least + 1e-9 * least).argmax())


def closeness(centres: Array, points: Array) -> Array:
    """(n, m), in the same order along each row as minus the distances. Exact ties go to the first centre."""
    scores: Array = points @ centres.T
    scores -= np.einsum("md,md->m", centres, centres) / 2 + 1e-14 * np.arange(len(centres))
    return scores


def k_means(
    points: Array, weights: Array, count: int, rng: np.random.Generator, rough: bool = False
) -> Array:
    """Centres (count, d) from greedy k-means++ seeds and a few of Lloyd's steps."""
    if count == 1:
        return np.asarray(weights @ points / weights.sum())[None]
    if rough:
        return _lloyd(points, weights, _seeds(points, weights, count, 3, rng), 2)[0]
    # Among many clusters, the seeds usually miss one and double another. Spare seeds, merged away, mend that.
    spare = min(count // 2, MAX_SPARE_SEEDS) if count > 4 else 0
    centres = _seeds(points, weights, count + spare, 2 + int(np.log(count)), rng)
    if spare:
        centres = _merged(*_lloyd(points, weights, centres, LLOYD_STEPS), count)
    return _lloyd(points, weights, centres, LLOYD_STEPS)[0]


def random_rows(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Centres (count, d), all different if there are so many rows."""
    return np.asarray(points[np.resize(np.argsort(rng.exponential(size=len(points)) / weights), count)])


def _seeds(points: Array, weights: Array, count: int, n_candidates: int, rng: np.random.Generator) -> Array:
    norms, seeds = np.einsum("nd,nd->n", points, points), [draw(weights, 1, rng)[0]]
    nearest = squared_distances(points[seeds], points, norms)[0]
    for _ in range(count - 1):
        candidates = draw(weights * nearest, n_candidates, rng)
        reached = np.minimum(squared_distances(points[candidates], points, norms), nearest)
        best = first_least(reached @ weights)
        seeds.append(candidates[best])
        nearest = reached[best]
    return points[seeds]


def _lloyd(points: Array, weights: Array, centres: Array, steps: int) -> tuple[Array, Array]:
    """Move the centres in place. Also return their clusters' weights."""
    groups, weighted = None, (points * weights[:, None]).ravel()
    for _ in range(steps):
        previous, groups = groups, closeness(centres, points).argmax(axis=1)
        sizes = np.bincount(groups, weights, len(centres))
        if previous is not None and (previous == groups).all():
            break
        places = groups[:, None] * points.shape[1] + np.arange(points.shape[1])
        sums = np.bincount(places.ravel(), weighted, centres.size).reshape(centres.shape)
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
    return centres, sizes


def _merged(centres: Array, sizes: Array, count: int) -> Array:
    """Join the pairs that cost least by Ward's criterion, until `count` centres are left."""
    sizes = sizes + 1e-12 * sizes.sum()
    while len(centres) > count:
        costs = squared_distances(centres, centres) / (1 / sizes + 1 / sizes[:, None])
        np.fill_diagonal(costs, np.inf)
        a, b = divmod(first_least(costs.ravel()), len(centres))
        centres[a] += (centres[b] - centres[a]) * sizes[b] / (sizes[a] + sizes[b])
        sizes[a] += sizes[b]
        centres, sizes = np.delete(centres, b, axis=0), np.delete(sizes, b)
    return centres


def rows_for(classes: Array, labels: Array) -> Array:
    """Which rows a kernel for the masked `classes` (K,) starts from. Unlabelled rows need all classes."""
    rows: Array = np.append(classes, classes.all())[labels]
    return rows


def masked_centres(
    points: Array, survey: Survey, mask: Array, rng: np.random.Generator, find: Any = k_means
) -> Array:
    """Centres (M, d). Kernels with equal rows in `mask` (M, K) divide the rows of those classes."""
    centres = np.zeros((len(mask), points.shape[1]))
    alike: dict[bytes, list[int]] = {}
    for j, classes in enumerate(mask):
        alike.setdefault(classes.tobytes(), []).append(j)
    for kernels in alike.values():
        if (rows := rows_for(mask[kernels[0]], survey.labels)).any():
            centres[kernels] = find(points[rows], survey.weights[rows], len(kernels), rng)
    return centres


@attrs.frozen(eq=False)
class Partition:
    """A survey's rows, cut by k-means within each class. It grows by adding centres, which is far cheaper.

    Attributes:
        centres: For each class, its centres in the order of their first coordinates.
        kernels: (s,), each row's centre, counted over all classes. An unlabelled row takes the nearest.
    """

    points: Array
    survey: Survey
    seed: int
    centres: list[Array]
    kernels: Array

    @classmethod
    def of(cls, points: Array, survey: Survey, seed: int) -> "Partition":
        return cls(points, survey, seed, [points[:0]] * (len(survey.totals) - 1), np.zeros(len(points), int))

    def grown(self, sizes: Array) -> "Partition":
        """With `sizes` (K,) centres. A class without rows has its own at the origin."""
        rng, kernels = np.random.default_rng([self.seed, sizes.sum()]), np.empty(len(self.points), int)
        centres, firsts = [np.zeros((size, self.points.shape[1])) for size in sizes], sizes.cumsum() - sizes
        for rows in self.survey.runs[::-1]:  # the unlabelled rows come first, and need all the centres
            points, label = self.points[rows], self.survey.labels[rows.start]
            if label >= 0:
                centres[label] = _grown(
                    points, self.survey.weights[rows], self.centres[label], sizes[label], rng
                )
            kernels[rows] = (
                closeness(centres[label] if label >= 0 else np.vstack(centres), points).argmax(axis=1)
                + firsts[max(label, 0)]
            )
        return Partition(self.points, self.survey, self.seed, centres, kernels)


def _grown(points: Array, weights: Array, centres: Array, count: int, rng: np.random.Generator) -> Array:
    if not len(centres):
        centres = np.asarray(weights @ points / weights.sum())[None]
    while len(centres) < count:
        # New centres fall where rows are far from the old ones, as in k-means++, but many at a time.
        probabilities = weights * squared_distances(centres, points).min(axis=0) ** 0.5 + 1e-300
        drawn = np.argsort(rng.exponential(size=len(points)) / probabilities)[
            : min(count - len(centres), len(centres))
        ]
        centres = _lloyd(points, weights, np.vstack([centres, points[drawn]]), LLOYD_STEPS // 2)[0]
    return centres[np.lexsort(centres.round(9).T[:8][::-1])]


def rough_groups(points: Array, survey: Survey) -> Array:
    """A clustering (s,) within classes, from which priors take their scale.

    It uses neither the user's seed nor the number of kernels, so fits of all sizes share one objective.
    """
    rng, groups = np.random.default_rng(0), np.empty(len(points), dtype=int)
    share = -(-ROUGH_GROUPS // max(int(np.count_nonzero(survey.totals[:-1])), 1))
    for place, rows in enumerate(survey.runs):
        count = share if survey.labels[rows.start] >= 0 else ROUGH_GROUPS
        groups[rows] = place * ROUGH_GROUPS
        if (count := min(count, (rows.stop - rows.start) // ROWS_PER_GROUP)) > 1:
            centres = k_means(points[rows], survey.weights[rows], count, rng, rough=True)
            groups[rows] += closeness(centres, points[rows]).argmax(axis=1)
    return groups
