"""Model-based agglomeration (Fraley, 1998), at a cost that does not grow with the number of rows.

Ward's method makes a few dozen small groups from some of the rows. Those are merged by Gaussian likelihood.
"""

import attrs
import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from zmixfw.arrays import Array
from zmixfw.init.kmeans import closeness

MAX_ROWS = 1000
LEAVES = 32


@attrs.frozen(eq=False)
class Tree:
    """`leaves` (s,) gives each row's small group, and `merges` the pairs of groups in the order they join."""

    leaves: Array
    merges: list[tuple[int, int]]

    @classmethod
    def of(cls, points: Array, weights: Array, least: int = 1) -> "Tree":
        """With at least `least` leaves, if there are so many different rows."""
        some = points[:: -(-len(points) // MAX_ROWS)]
        count = max(min(LEAVES, len(some) // 4), least)
        leaves = fcluster(ward(some.round(9)), count, "maxclust") - 1 if len(some) > 1 else np.zeros(1, int)
        if len(some) < len(points):
            centres = np.array([some[leaves == j].mean(axis=0) for j in range(leaves.max() + 1)])
            leaves = closeness(centres, points).argmax(axis=1)
        leaves = np.unique(leaves, return_inverse=True)[1]
        terms = np.column_stack([np.ones(len(points)), points])
        moments = [
            (terms[members].T * weights[members]) @ terms[members]
            for members in leaves == np.unique(leaves)[:, None]
        ]
        return cls(leaves, _merges(np.array(moments)))

    def cut(self, count: int) -> Array:
        """(s,): each row's group, of `count` or as many as there are leaves."""
        groups = np.arange(len(self.merges) + 1)
        for kept, gone in self.merges[: max(len(groups) - count, 0)]:
            groups[groups == gone] = kept
        return np.asarray(np.unique(groups, return_inverse=True)[1][self.leaves])


def _scatter(moments: Array) -> Array:
    sums = moments[:, 1:, :1]
    return np.asarray(moments[:, 1:, 1:] - sums @ sums.mT / moments[:, :1, :1])


def _merges(moments: Array) -> list[tuple[int, int]]:
    """`moments` are each group's sums of products of (1, x)."""
    n_groups, d = len(moments), moments.shape[1] - 1
    # Each group has d pseudo-rows of the groups' typical spread, since most have too few rows for their own.
    rows = moments[:, 0, 0].sum()
    typical = _scatter(moments).sum(axis=0).diagonal() / rows
    pseudo = np.diag(d * (typical + 1e-6 * _scatter(moments.sum(axis=0)[None])[0].diagonal() / rows) + 1e-200)

    def losses(group_moments: Array) -> Array:
        sizes = group_moments[:, 0, 0]
        return np.asarray(
            sizes * np.linalg.slogdet((_scatter(group_moments) + pseudo) / (sizes + d)[:, None, None])[1]
        )

    alone, costs, merges = losses(moments), np.full((n_groups, n_groups), np.inf), []
    for a in range(1, n_groups):
        costs[a, :a] = costs[:a, a] = losses(moments[a] + moments[:a]) - alone[a] - alone[:a]
    for _ in range(n_groups - 1):
        a, b = divmod(int(costs.round(6).argmin()), n_groups)
        merges.append((a, b))
        moments[a], alone[a] = moments[a] + moments[b], alone[a] + alone[b] + costs[a, b]
        costs[b] = costs[:, b] = np.inf
        others = np.flatnonzero(np.isfinite(costs[a]))
        costs[a, others] = costs[others, a] = losses(moments[a] + moments[others]) - alone[a] - alone[others]
    return merges
