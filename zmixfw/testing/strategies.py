"""Data, Z matrices and starting models: as functions of a seed, and as Hypothesis strategies."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from hypothesis import strategies as st
from scipy.special import expit, softmax

from zmixfw.arrays import Array, Arrays
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.constraints import Combined, Constraint, KernelConstraint
from zmixfw.domains import Chart
from zmixfw.engine import Point, Problem
from zmixfw.fitting.preparation import beside_covariates
from zmixfw.fitting.setup import bind
from zmixfw.init.ordering import in_schemes_order
from zmixfw.kernels import Kernel, Support
from zmixfw.kernels.base import check_names
from zmixfw.kernels.support import grouped
from zmixfw.model import MixtureModel
from zmixfw.registry import resolve
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch

DrawCluster: TypeAlias = Callable[[np.random.Generator, int], Any]
seeds = st.integers(0, 2**16)


@attrs.frozen(eq=False, repr=False)
class LabelledData:
    """Rows X (n, d), with classes y (n,) and the cluster (n,) that each was drawn from, both from 0.

    The class of an unlabelled row is -1.
    """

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

    Example:
        >>> from hypothesis import given
        >>> @given(labelled_data())
        ... def test_labels(data):
        ...     assert len(data.X) == len(data.y)
    """
    n_classes = n_classes or draw(st.integers(1, 3))
    n_clusters = n_clusters or draw(st.integers(n_classes, max(n_classes + 1, 3)))
    supports = supports or [Support()] * draw(st.integers(1, 3))
    situation = "gaps" if missing and draw(st.booleans()) else "plain"
    return data_from(
        draw(seeds), draw(st.integers(40, 70)), n_classes, n_clusters, supports, cluster, situation
    )


def data_from(
    seed: int,
    size: int,
    n_classes: int,
    n_clusters: int,
    supports: Sequence[Support],
    cluster: DrawCluster | None,
    situation: str,
) -> LabelledData:
    """If "large", values are in the tens of thousands or, in a bounded support, clusters are tight.

    If "small", all clusters are narrow, and if "uneven", each is narrower than the last.
    """
    rng, large = np.random.default_rng(seed), situation == "large"
    blocks = [
        cluster(rng, size) if cluster else _cluster(rng, size, supports, large) for _ in range(n_clusters)
    ]
    if situation in ("small", "uneven"):
        is_real = np.array([support == Support() for support in supports] or True)
        scales = 0.05 + np.zeros(n_clusters) if situation == "small" else 4.0 ** -np.arange(n_clusters)
        blocks = [
            np.where(is_real, _narrowed(block, scale), block)
            for block, scale in zip(blocks, scales, strict=True)
        ]
    X = np.vstack([np.asarray(block, dtype=float).reshape(len(block), -1) for block in blocks])
    clusters = np.repeat(np.arange(n_clusters), list(map(len, blocks)))
    y = np.where(rng.random(len(X)) < 0.5, clusters, rng.integers(n_classes, size=len(X))) % n_classes
    if situation == "unlabelled":
        y[rng.random(len(X)) < 1 / 3] = -1
    y[:n_classes] = np.arange(n_classes)
    if situation == "gaps":
        may_lack = (
            True if cluster else np.array([support.values not in ("given", "event") for support in supports])
        )
        X[1:][(rng.random(X[1:].shape) < 0.15) & may_lack] = np.nan
    return LabelledData(X, y, clusters, seed)


def _narrowed(block: Array, scale: float) -> Array:
    return np.asarray(block.mean(axis=0) + scale * (block - block.mean(axis=0)))


def _cluster(rng: np.random.Generator, size: int, supports: Sequence[Support], large: bool) -> Array:
    d = len(supports)
    noise = (
        rng.normal(size=(size, d)) + 0.6 * rng.normal(size=(size, 1)) + 0.5 * rng.exponential(size=(size, d))
    )
    centre, X = 3 * rng.normal(size=d), np.empty((size, d))
    noise *= rng.uniform(0.5, 1.5, size=d)
    for support, columns in grouped(supports):
        is_bounded = support.binds_rows or np.isfinite([support.low, support.high]).all()
        is_tight = large and is_bounded and support.values == "real"
        cells = centre[columns] + noise[:, columns] * (0.1 if is_tight else 1)
        X[:, columns] = _squeeze(
            cells, support, (300 if support.values == "whole" else 1e4) if large else 1, rng
        )
    return X


def _squeeze(cells: Array, support: Support, scale: float, rng: np.random.Generator) -> Array:
    """Map real numbers into a support."""
    if support.values == "event":
        return np.asarray(rng.random(cells.shape) < 0.7, dtype=float)
    low, high = (0, 2) if support.values == "seen" else (support.low, support.high)
    is_whole = support.values in ("whole", "seen")
    low, high = (low + 1, high - 1) if is_whole and support.open else (low, high)
    if support.norm:
        return np.asarray(support.norm * cells / np.linalg.norm(cells, axis=1, keepdims=True))
    if support.total is not None:
        low, shares = low if np.isfinite(low) else 0, softmax(cells / 3, axis=1)
        totals = scale * rng.integers(20, 40, len(cells)) if support.total == "given" else support.total
        spare = np.full(len(cells), totals) - low * cells.shape[1]
        return np.asarray(
            low + (rng.multinomial(spare.astype(int), shares) if is_whole else spare[:, None] * shares)
        )
    if is_whole and high - low == 1:  # rounding alone would give a cluster only one of the two values
        return np.asarray(low + (rng.random(cells.shape) < 0.15 + 0.7 * expit(cells)), dtype=float)
    if np.isfinite(low) and np.isfinite(high):
        cells = low + (high - low) * expit(cells / (1.5 if is_whole else 3))
    elif np.isfinite(low) or np.isfinite(high):
        sizes = 4 * scale * np.exp(cells / 3)
        cells = low + sizes if np.isfinite(low) else high - sizes
    else:
        cells = scale * cells
    return cells.round() if is_whole else cells


@st.composite
def z_matrices(draw: st.DrawFn, n_kernels: int, n_classes: int) -> Array:
    """Valid Z matrices (M, K): 0 and 1, with a 1 in every row and every column.

    Example:
        >>> from hypothesis import given
        >>> @given(z_matrices(4, 2))
        ... def test_each_class_has_a_kernel(z):
        ...     assert z.any(axis=0).all()
    """
    size = n_kernels * n_classes
    z = np.reshape(draw(st.lists(st.booleans(), min_size=size, max_size=size)), (n_kernels, n_classes))
    return made_valid(z, draw(st.integers(0, n_classes - 1)))


def made_valid(z: Array, shift: int) -> Array:
    places, (n_kernels, n_classes) = np.arange(max(z.shape)), z.shape
    z[places % n_kernels, (places + shift) % n_classes] = True
    return z.astype(int)


@st.composite
def starting_models(
    draw: st.DrawFn, kernel: Kernel | str, data: LabelledData, constraint: Constraint | str = "shared"
) -> MixtureModel:
    """Models with a kernel near each cluster of `data`, jittered in every parameter, and random weights.

    The kernels keep the `constraint`, and any that is written into the family's `update`.

    Example:
        >>> models = labelled_data().flatmap(lambda data: starting_models("full", data))
    """
    return start_from(draw(seeds), kernel, data, resolve(Constraint, constraint))


class NotFinite(ValueError):
    """A family gives NaN or infinity on rows in its support."""


def start_from(seed: int, kernel: Kernel | str, data: LabelledData, constraint: Constraint) -> MixtureModel:
    rng, survey, X, n_kernels = np.random.default_rng(seed), data.survey(), data.X, data.n_clusters
    family = beside_covariates(resolve(Kernel, kernel), constraint, survey).resolved(survey).kernel
    bound = bind(family, survey, n_kernels)
    resp = (data.clusters[:, None] == np.arange(n_kernels)) + 0.02 * rng.random((len(X), n_kernels))
    params = bound.init(X, resp)
    check_names(bound, params, "init returned")
    _check_finite(bound, params, X, resp)
    chart = Chart(bound.domains(), params)
    jitter = 0.2 * rng.normal(size=chart.origin.shape)
    weights = rng.dirichlet(np.full(n_kernels, 5.0), data.n_classes).T
    on_kernels = [scheme for scheme in constraint.members() if isinstance(scheme, KernelConstraint)]
    problem = Problem(
        rows=survey.rows,
        survey=survey,
        kernel=bound,
        constraint=Combined(parts=on_kernels),
        n_kernels=n_kernels,
        classes=np.arange(data.n_classes),
        class_prior=np.bincount(known := data.y[data.y >= 0]) / len(known),
    )
    if problem.kernel_step.family_restricts:  # only its own update knows what is allowed
        moved = bound.update(params, bound.statistics(params, X, resp * rng.exponential(size=resp.shape)))
    else:
        moved = chart.from_free(chart.origin + np.where(chart.tied, jitter[0], jitter))
    # Where a parameter bounds the density, a jitter could leave rows outside.
    params = moved if np.isfinite(bound.log_density(moved, X)).all() else params
    return problem.model(
        problem.admitted(in_schemes_order(problem, Point(params, weights, np.ones(weights.shape))))
    )


def _check_finite(kernel: Kernel, params: Arrays, X: Array, resp: Array) -> None:
    size = f"on values of up to {np.nanmax(abs(X)):.3g} in {X.shape[1]} columns"
    for name in (name for name, values in params.items() if not np.isfinite(values).all()):
        raise NotFinite(f"init gives NaN or infinity in {name!r}, {size}")
    if (
        not ((densities := kernel.log_density(params, X)) < np.inf).all()
        or np.isinf(densities).all(axis=1).any()
    ):
        raise NotFinite(f"log_density gives NaN or infinity, {size}")
