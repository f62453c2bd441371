"""Kernels as ellipses, over the data and the decision regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.utils.validation import check_is_fitted

from zmixfw.arrays import Array
from zmixfw.data.source import checked_partition
from zmixfw.model import MixtureModel
from zmixfw.plots.style import axes, class_labels, colours, label

DRAWS = 2000
ROWS_SHOWN = 3000
GRID = 300
SHARED_FROM = 0.05


class CannotDraw(ValueError):
    """The model has nothing to draw on a plane."""


def plot_kernels(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each kernel's two-deviation ellipse. A shared kernel is bold, in its classes' colours by share.

    With more than two numeric features, the plane is the one that best separates the kernels, and the regions
    are those of Gaussians with the kernels' moments on it. With one feature, the class densities are drawn.
    If `ax` has both its limits set, the regions fill them.

    Args:
        estimator: A fitted `MixtureClassifier` or `Mixture`, of any family.
        X, y: Rows (n, d) and labels (n,) to show. A family with no sampler needs X.
        columns: Two numeric columns to use as the plane, by name or number. Default: as above.
    """
    check_is_fitted(estimator)
    model, names = estimator.model_, list(estimator.columns_.names)
    rows = None if X is None else estimator.columns_.encode(checked_partition(X, y, None).X).astype(float)
    numeric = [place for place in range(len(names)) if place not in estimator.columns_.levels]
    if columns is not None:
        chosen = [names.index(column) if column in names else column for column in columns]
        if len(chosen) != 2 or not set(chosen) <= set(numeric):
            raise ValueError(
                f"columns must be two of {[names[place] for place in numeric]}; got {columns!r}."
            )
        numeric = chosen
    if not numeric:
        raise CannotDraw("The model has no numeric column to draw.")
    live = np.flatnonzero(model.weights @ model.class_prior > 1e-9)
    plane = np.eye(len(numeric)) if len(numeric) <= 2 else _best_plane(model, live, rows, numeric)
    moments = [_moments(_typical_rows(model, j, rows)[:, numeric] @ plane) for j in live.tolist()]
    means, covariances = (np.array(values) for values in zip(*moments, strict=True))
    # A clustering is drawn as if each kernel were a class.
    is_clustering = not hasattr(estimator, "classes_")
    joint = (np.diag(model.weights[:, 0]) if is_clustering else model.weights * model.class_prior)[live]
    legend = [f"cluster {j}" for j in range(model.n_kernels)] if is_clustering else class_labels(estimator)
    palette, ax = colours(joint.shape[1]), axes(ax)
    reach = 3 * np.sqrt(covariances.diagonal(0, 1, 2))
    box = np.array([(means - reach).min(axis=0), (means + reach).max(axis=0)])
    if len(numeric) > 1 and not ax.get_autoscale_on():
        box = np.transpose([ax.get_xlim(), ax.get_ylim()])
    grid = np.stack(np.meshgrid(*(np.linspace(low, high, GRID) for low, high in box.T)), axis=-1).reshape(
        -1, len(box.T)
    )
    flat = MixtureModel("full", {"means": means, "covariances": covariances}, joint.sum(axis=1) / joint.sum())
    shares = joint / joint.sum(axis=1, keepdims=True)
    if len(names) == len(numeric) <= 2:  # the model itself can be evaluated here
        cells = grid[:, np.argsort(numeric)]
        chances, densities = model.kernel_posterior(cells)[:, live] @ shares, np.exp(model.log_density(cells))
    else:
        chances, densities = flat.kernel_posterior(grid) @ shares, np.exp(flat.log_density(grid))

    if len(numeric) == 1:
        for curve, colour in zip(chances.T * densities, palette, strict=True):
            ax.plot(grid, curve, color=colour)
        ax.set(xlabel=label(names[numeric[0]]), ylabel="density × class share")
    else:
        regions = palette[chances.argmax(axis=1)].reshape(GRID, GRID, 4)
        ax.imshow(regions, extent=tuple(box.T.ravel()), origin="lower", aspect="auto", alpha=0.13)
        for mean, covariance, own in zip(means, covariances, shares, strict=True):
            _outline(ax, mean, covariance, own, palette)
        titles = (
            [label(names[place]) for place in numeric]
            if len(numeric) == 2
            else ["projection 1", "projection 2"]
        )
        ax.set(xlabel=titles[0], ylabel=titles[1], xlim=box[:, 0], ylim=box[:, 1])
    if rows is not None:
        _scatter(ax, estimator, rows, y, numeric, plane, palette)
    _legend(ax, legend, palette, any_shared=bool(((shares >= SHARED_FROM).sum(axis=1) > 1).any()))
    return ax


def _typical_rows(model: MixtureModel, kernel: int, rows: Array | None) -> Array:
    """Draws from one kernel. They give moments for any family, so none needs drawing code of its own."""
    rng = np.random.default_rng(0)
    try:
        return model.kernel.sample(model.params, np.full(DRAWS, kernel), rng)
    except NotImplementedError:
        if rows is None:
            raise CannotDraw(f"{type(model.kernel).__name__} has no sampler, so pass the rows X.") from None
    rows = rows[:: -(-len(rows) // ROWS_SHOWN)]
    chances = model.kernel_posterior(rows)[:, kernel] + 1e-12
    return rng.choice(
        np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows), DRAWS, p=chances / chances.sum()
    )


def _moments(points: Array) -> tuple[Array, Array]:
    # Clipping leaves a Gaussian as it is, and gives a heavy-tailed kernel a finite size.
    low, high = np.quantile(points, [0.16, 0.84], axis=0)
    margin = np.where(high > low, 1.5 * (high - low), np.inf)
    points = points.clip(low - margin, high + margin)
    covariance = np.atleast_2d(np.cov(points.T))
    return points.mean(axis=0), covariance + np.diag(1e-6 * covariance.diagonal() + 1e-200)


def _best_plane(model: MixtureModel, live: Array, rows: Array | None, numeric: list[int]) -> Array:
    """Two directions (d, 2) in which the kernels lie furthest apart, measured by their own spread."""
    sizes, means, residuals = (model.weights @ model.class_prior)[live], [], []
    for j, size in zip(live, sizes, strict=True):
        draws = _typical_rows(model, j, rows)[:, numeric]
        means.append(np.median(draws, axis=0))
        residuals.append((draws - means[-1])[: int(size * DRAWS) + 1])
    within = np.vstack(residuals)
    units = within.std(axis=0) + 1e-300
    _, spreads, turn = np.linalg.svd(within / units / np.sqrt(len(within)), full_matrices=False)
    whitener = turn.T / np.sqrt(spreads**2 + 0.05) / units[:, None]
    between = (np.array(means) - sizes @ np.array(means)) @ whitener * np.sqrt(sizes)[:, None]
    # With fewer than three kernels, the widest directions within them fill the plane.
    directions = np.linalg.svd(np.vstack([between, 1e-3 * np.diag(spreads)[:2]]), full_matrices=False)[2]
    plane: Array = whitener @ directions[:2].T
    return plane


def _outline(ax: Axes, mean: Array, covariance: Array, shares: Array, palette: Array) -> None:
    classes = np.flatnonzero(shares >= min(SHARED_FROM, shares.max()))
    repeats, width = (6, 3.2) if len(classes) > 1 else (1, 1.3)
    ends = (
        2 * np.pi * np.append(0, np.tile(shares[classes] / shares[classes].sum() / repeats, repeats).cumsum())
    )
    for start, stop, k in zip(ends, ends[1:], np.tile(classes, repeats), strict=False):
        angles = np.linspace(start, stop, 90 // repeats)
        arc = mean[:, None] + 2 * np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
        ax.plot(*arc, color=palette[k], linewidth=width, solid_capstyle="butt", zorder=3)


def _scatter(
    ax: Axes, estimator: Any, rows: Array, y: Any, numeric: list[int], plane: Array, palette: Array
) -> None:
    shown = np.random.default_rng(0).permutation(len(rows))[:ROWS_SHOWN]
    rows, tints = rows[shown], np.full((len(shown), 4), 0.5)
    if not hasattr(estimator, "classes_"):
        tints = palette[estimator.model_.likeliest_kernel(rows)]
    elif y is not None:
        for colour, name in zip(palette, estimator.classes_, strict=True):
            tints[np.asarray(y)[shown] == name] = colour
    points = (estimator.model_.impute(rows) if np.isnan(rows).any() else rows)[:, numeric] @ plane
    heights = points[:, 1] if len(numeric) > 1 else np.zeros(len(points))
    ax.scatter(points[:, 0], heights, s=6, c=tints, alpha=0.45, linewidths=0, zorder=2)


def _legend(ax: Axes, names: list[str], palette: Array, any_shared: bool) -> None:
    handles = [Line2D([], [], color=colour, linewidth=2) for colour in palette]
    if any_shared:
        handles.append(
            Line2D([], [], color=palette[0], gapcolor=palette[1], linewidth=3.2, dashes=(1.5, 1.5))
        )
    if len(handles) <= 40:
        legend = ax.legend(
            handles,
            ["?"] * len(handles),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="small",
            frameon=False,
            ncols=-(-len(handles) // 16),
        )
        # Set afterwards, because Matplotlib drops an entry whose label begins with an underscore.
        for text, name in zip(legend.get_texts(), [*names, "shared kernel"], strict=False):
            text.set_text(name)
