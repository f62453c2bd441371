"""The kinds of start. Each is a set of responsibilities for the survey's rows, so it serves any family."""

from collections.abc import Callable
from functools import partial

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import starting_r
from zmixfw.engine import Problem
from zmixfw.init.hierarchical import Tree
from zmixfw.init.kmeans import (
    closeness,
    first_least,
    k_means,
    masked_centres,
    random_rows,
    squared_distances,
)
from zmixfw.init.projections import flattest, whitened
from zmixfw.softmax import softmax
from zmixfw.survey import Survey

PEAK_CANDIDATES = 256
NEIGHBOURS_WEIGHED = 512
MAX_TREE_KERNELS = 50


@attrs.frozen(eq=False)
class Starter:
    """Makes responsibilities (M, s) for the survey's rows, embedded as `points`."""

    points: Array
    survey: Survey
    r: Array
    rng: np.random.Generator
    trees: dict[str, Tree] = attrs.field(factory=dict)

    @classmethod
    def of(cls, problem: Problem) -> "Starter":
        r = starting_r(problem.constraint, problem.n_kernels, problem.classes)
        points = problem.kernel.embed(problem.survey)
        return cls(points, problem.survey, r, np.random.default_rng(problem.seed))

    def scattered_rows(self) -> Array:
        """(s,): whether a row lies in the sparser of two parts, by the distance to its fifth neighbour."""
        others = self.points[:: -(-len(self.points) // NEIGHBOURS_WEIGHED)]
        place = min(5, len(others) - 1)
        gaps = np.log(np.partition(squared_distances(self.points, others), place, axis=1)[:, place] + 1e-6)
        return np.asarray(gaps > k_means(gaps[:, None], self.survey.weights, 2, self.rng).mean() + 1e-6)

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

    def _cut_tree(self, view: str, project: Callable[[Array, Array], Array]) -> Array:
        """Model-based agglomeration of the projected rows. The tree of each `view` is built once."""
        count, weights = len(self.r), self.survey.weights
        if view not in self.trees or count > len(self.trees[view].merges) + 1:
            self.trees[view] = Tree.of(project(self.points, weights), weights, 2 * count)
        return np.asarray(self.trees[view].cut(count) == np.arange(count)[:, None], dtype=float)

    @property
    def _suits_trees(self) -> bool:
        return bool(self.r.all()) and len(self.r) <= MAX_TREE_KERNELS

    def tree(self, power: float) -> Array:
        """A tree on columns whose correlations are undone to the given power."""
        if not self._suits_trees:
            return self.k_means()
        return self._cut_tree(f"whitened {power}", partial(whitened, power=power))

    def flat(self) -> Array:
        """k-means along the directions in which the rows look most like several groups."""
        return attrs.evolve(self, points=flattest(self.points, self.survey.weights)).k_means()

    def flat_tree(self) -> Array:
        """A tree along those directions."""
        return self._cut_tree("flattest", flattest) if self._suits_trees else self.flat()

    def with_peak(self, resp: Array) -> Array:
        """The groups, with the smallest moved to the densest spot, where a tight cluster may hide."""
        j = first_least(resp @ self.survey.weights)
        rows = np.flatnonzero(np.append(self.r[j] > 0, True)[self.survey.labels])
        size = max(len(rows) // 100, 10)
        if len(rows) <= size or len(resp) == 1:
            return resp
        candidates = self.points[rows[:: -(-len(rows) // PEAK_CANDIDATES)]]
        distances = squared_distances(candidates, self.points[rows])
        radii = np.partition(distances, size, axis=1)[:, size]
        densest = first_least(radii + 1e-6)
        centres = resp @ self.points / resp.sum(axis=1, keepdims=True).clip(1)
        scores = self._closeness(centres, self.r > 0)
        scores[rows, j] = np.where(distances[densest] <= radii[densest] * (1 + 1e-9) + 1e-14, np.inf, -1e300)
        return self._nearest(scores)


KINDS: dict[str, Callable[[Starter], Array]] = {
    "class-kmeans": Starter.class_k_means,
    "kmeans": Starter.k_means,
    "random": Starter.random,
    "peak": lambda starter: starter.with_peak(starter.k_means()),
    "hierarchical-peak": lambda starter: starter.with_peak(starter.tree(0.5)),
    "rows": Starter.rows,
    "spread": Starter.spread,
    "hierarchical": partial(Starter.tree, power=0.5),
    "sphered": partial(Starter.tree, power=1.0),
    "flat": Starter.flat,
    "hierarchical-flat": Starter.flat_tree,
}
FOR_CLASSES = ("class-kmeans", "random", "kmeans", "peak", "random", "class-kmeans", "random", "class-kmeans")
FOR_CLUSTERS = ("class-kmeans", "sphered", "hierarchical", "peak", "flat", "random", "kmeans", "random")
# A tree serves every count of a search, and makes its result depend less on the seed.
FOR_SEARCHES = (
    "kmeans",
    "sphered",
    "hierarchical-peak",
    "hierarchical-flat",
    "hierarchical",
    "random",
    "peak",
    "flat",
)
