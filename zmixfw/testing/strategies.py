"""Hypothesis strategies for data, Z matrices and starting models."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from hypothesis import strategies as st
from scipy.special import expit

from zmixfw.arrays import Array
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.domains import Chart
from zmixfw.estimators.setup import bind
from zmixfw.kernels import Kernel, Support
from zmixfw.model import MixtureModel
from zmixfw.registry import resolve
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch

DrawCluster: TypeAlias = Callable[[np.random.Generator, int], Any]
seeds = st.integers(0, 2**16)


@attrs.frozen(eq=False, repr=False)
class LabelledData:
    """Rows X (n, d), with classes y (n,) and the cluster (n,) that each was drawn from, both from 0."""

    X: Array
    y: Array
    clusters: Array
    seed: int

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    def survey(self, weights: Array | None = None) -> Survey:
        rows, d = MemoryRows(cut(self.X, self.y, weights)), self.X.shape[1]
        return sketch(rows, self.n_classes).survey(rows, range(d), np.zeros(d, dtype=int))

    def __repr__(self) -> str:
        return (
            f"LabelledData({len(self.X)} rows × {self.X.shape[1]} features, {self.n_classes} classes, "
            f"{self.n_clusters} clusters, {np.isnan(self.X).sum()} missing cells, seed {self.seed}, "
            f"first row {self.X[0].round(3).tolist()})"
        )


@st.composite
def labelled_data(
    draw: st.DrawFn,
    supports: Sequence[Support] | None = None,
    *,
    cluster: DrawCluster | None = None,
    n_classes: int | None = None,
    n_clusters: int | None = None,
    missing: bool = False,
) -> LabelledData:
    """Skewed clusters of 40 to 70 rows each. Every class has rows in every cluster.

    Args:
        supports: Each column's `Support`. Default: 1 to 3 real columns.
        cluster: Instead, a function of a NumPy `Generator` and a count that draws one cluster's rows.
        n_classes: Default: 1 to 3.
        n_clusters: Default: from `n_classes` to 3, or to one more than `n_classes`.
        missing: Whether some examples have missing cells. Default: False.
    """
    n_classes = n_classes or draw(st.integers(1, 3))
    n_clusters = n_clusters or draw(st.integers(n_classes, max(n_classes + 1, 3)))
    supports = supports or [Support()] * draw(st.integers(1, 3))
    size, seed = draw(st.integers(40, 70)), draw(seeds)
    rng = np.random.default_rng(seed)
    blocks = [cluster(rng, size) if cluster else _cluster(rng, size, supports) for _ in range(n_clusters)]
    X = np.vstack([np.asarray(block, dtype=float).reshape(size, -1) for block in blocks])
    clusters = np.repeat(np.arange(n_clusters), size)
    y = np.where(rng.random(len(X)) < 0.5, clusters, rng.integers(n_classes, size=len(X))) % n_classes
    y[:n_classes] = np.arange(n_classes)
    if missing and draw(st.booleans()):
        X[1:][rng.random(X[1:].shape) < 0.15] = np.nan
    return LabelledData(X, y, clusters, seed)


def _cluster(rng: np.random.Generator, size: int, supports: Sequence[Support]) -> Array:
    d = len(supports)
    noise = (
        rng.normal(size=(size, d)) + 0.6 * rng.normal(size=(size, 1)) + 0.5 * rng.exponential(size=(size, d))
    )
    cells = 3 * rng.normal(size=d) + noise * rng.uniform(0.5, 1.5, size=d)
    return np.column_stack([_squeeze(own, support) for own, support in zip(cells.T, supports, strict=True)])


def _squeeze(cells: Array, support: Support) -> Array:
    """Map real numbers into a support."""
    low, high = (0, 2) if support.values == "seen" else (support.low, support.high)
    if np.isfinite(low) and np.isfinite(high):
        cells = low + (high - low) * expit(cells / (3 if support.values == "real" else 1.5))
    elif np.isfinite(low) or np.isfinite(high):
        cells = low + 4 * np.exp(cells / 3) if np.isfinite(low) else high - 4 * np.exp(cells / 3)
    return cells if support.values == "real" else cells.round()


@st.composite
def z_matrices(draw: st.DrawFn, n_kernels: int, n_classes: int) -> Array:
    """Valid Z matrices (M, K): 0 and 1, with a 1 in every row and every column."""
    z = np.array(
        draw(st.lists(st.booleans(), min_size=n_kernels * n_classes, max_size=n_kernels * n_classes))
    )
    z = z.reshape(n_kernels, n_classes)
    places, shift = np.arange(max(z.shape)), draw(st.integers(0, n_classes - 1))
    z[places % n_kernels, (places + shift) % n_classes] = True
    return z.astype(int)


@st.composite
def starting_models(draw: st.DrawFn, kernel: Kernel | str, data: LabelledData) -> MixtureModel:
    """Models with a kernel near each cluster of `data`, jittered in every parameter, and random weights."""
    rng = np.random.default_rng(draw(seeds))
    bound = bind(resolve(Kernel, kernel), data.survey(), data.n_clusters)
    resp = (data.clusters[:, None] == np.arange(data.n_clusters)) + 0.02 * rng.random(
        (len(data.X), data.n_clusters)
    )
    params = bound.init(data.X, resp)
    bound.check_names(params, "init returned")
    chart = Chart(bound.domains(), params)
    jitter = 0.2 * rng.normal(size=chart.origin.shape)
    params = chart.from_free(chart.origin + np.where(chart.tied, jitter[0], jitter))
    weights = rng.dirichlet(np.full(data.n_clusters, 5.0), data.n_classes).T
    return MixtureModel(bound, params, weights, np.bincount(data.y) / len(data.y))
