"""Kernels as ellipses, over the data and the decision regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from zmixfw.arrays import Array
from zmixfw.encoding import EncodedModel
from zmixfw.inspection.profiles import Groups, rows_from
from zmixfw.kernels import Support
from zmixfw.model import MixtureModel
from zmixfw.plots.style import CannotDraw, axes, class_labels, colours, label, numeric_rows, single

NUMBERED = 40
KERNELS_SHOWN = 300
COLUMNS_WEIGHED = 40
ROWS_SHOWN = 3000
GRID = 300
SHARED_FROM = 0.05
JITTER = 0.4  # of a step, so that rows with equal values do not hide each other
TAG_SIZE = 0.04  # of an axis


def plot_kernels(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each kernel's two-deviation ellipse. A shared kernel is bold, in its classes' colours by share.

    The axes are the two numeric columns that best part the kernels. If the model has others too, the regions
    are those of Gaussians with the kernels' moments in these two. With one column, it draws the densities.
    A classifier with over 40 kernels and over two columns gets one ellipse for each class.
    Rows are spread within the step of a rounded column.
    If `ax` has both its limits set, the regions fill them.

    Args:
        estimator: A fitted estimator, of any family.
        X, y: Rows (n, d) and labels (n,) to show. A family with no sampler needs X.
        columns: Two numeric columns to use as the plane, by name or number. Default: as above.

    Example:
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_iris
        >>> from zmixfw import MixtureClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> plot_kernels(MixtureClassifier(3).fit(X, y), X, y, ax=Figure().subplots()).get_title()
        'Where the kernels lie'
    """
    estimator = single(estimator)
    model, names, rows = estimator.model_, list(estimator.columns_.names), numeric_rows(estimator, X)
    numeric = [place for place, support in enumerate(model.supports) if support.values != "seen"]
    if columns is not None:
        chosen = [names.index(column) if column in names else column for column in columns]
        if len(chosen) != 2 or not set(chosen) <= set(numeric):
            raise ValueError(
                f"columns must be two of {[names[place] for place in numeric]}; got {columns!r}."
            )
        numeric = chosen
    if not numeric:
        raise CannotDraw("The model has no numeric column to draw.")
    is_clustering = not hasattr(estimator, "classes_")
    is_whole = len(names) <= 2 and set(model.supports) == {Support()}
    by_class = model.n_kernels > NUMBERED and not (is_clustering or is_whole)
    live, sizes, mixes, shares = (Groups.of_classes if by_class else Groups.of_kernels)(
        estimator.fitted_, KERNELS_SHOWN
    )
    try:
        draws = rows_from(estimator.fitted_, mixes, rows)
    except NotImplementedError:
        raise CannotDraw(f"{type(model.kernel).__name__} has no sampler, so pass the rows X.") from None
    if len(numeric) > 2:
        numeric = _best_columns(draws, sizes, numeric)
    means, covariances = map(np.array, zip(*(_moments(rows[:, numeric]) for rows in draws), strict=True))
    shares = mixes if is_clustering else shares  # a clustering is drawn as if each kernel were a class
    legend = [f"cluster {j}" for j in range(model.n_kernels)] if is_clustering else class_labels(estimator)
    palette, ax = colours(shares.shape[1]), axes(ax)
    box = _box(
        ax,
        means,
        covariances,
        None if rows is None else _without_wild_cells(rows, model)[:, numeric],
    )
    grid = np.stack(np.meshgrid(*np.linspace(box[0], box[1], GRID).T), axis=-1).reshape(-1, len(numeric))
    flat = MixtureModel("full", {"means": means, "covariances": covariances}, sizes / sizes.sum())
    if is_whole:  # the model itself can be evaluated here
        cells, predictor = grid[:, np.argsort(numeric)], estimator.fitted_.predictor
        probabilities = (predictor.kernel_posterior if is_clustering else predictor.class_posterior)(cells)
        densities = np.exp(model.log_density(cells))
    else:
        probabilities, densities = flat.kernel_posterior(grid) @ shares, np.exp(flat.log_density(grid))

    if len(numeric) == 1:
        for curve, colour in zip(probabilities.T * densities, palette, strict=True):
            ax.plot(grid, curve, color=colour)
        ax.set(xlabel=label(names[numeric[0]]), ylabel="density × class share")
    else:
        regions = palette[probabilities.argmax(axis=1)].reshape(GRID, GRID, 4)
        ax.imshow(regions, extent=tuple(box.T.ravel()), origin="lower", aspect="auto", alpha=0.13)
        for mean, covariance, class_shares in zip(means, covariances, shares, strict=True):
            _outline(ax, mean, covariance, class_shares, palette)
        ax.set(
            xlabel=label(names[numeric[0]]), ylabel=label(names[numeric[1]]), xlim=box[:, 0], ylim=box[:, 1]
        )
    heights = means[:, 1] if len(numeric) > 1 else np.exp(flat.log_density(means))
    tags = [legend[j] if by_class else str(j) for j in live]
    if 1 < len(live) <= NUMBERED:
        _tag(ax, tags, np.column_stack([means[:, 0], heights]))
    ax.ticklabel_format(useOffset=False)
    ax.set_title(f"Where the {'clusters' if is_clustering else 'classes' if by_class else 'kernels'} lie")
    if rows is not None:
        _scatter(ax, estimator, rows, y, numeric, palette)
    _legend(ax, legend, palette, any_shared=bool(((shares >= SHARED_FROM).sum(axis=1) > 1).any()))
    return ax


def _without_wild_cells(rows: Array, model: EncodedModel) -> Array:
    rows = np.array(rows)
    for column, finding in model.findings.items():
        cells, (low, high) = rows[:, column], finding.fences
        cells[(cells < low) | (cells > high) | np.isnan(finding.substituted(cells))] = np.nan
    return rows


def _box(ax: Axes, means: Array, covariances: Array, points: Array | None) -> Array:
    """The limits (2, columns) of the picture. The rows matter more than the kernels' tails."""
    if means.shape[1] > 1 and not ax.get_autoscale_on():
        return np.transpose([ax.get_xlim(), ax.get_ylim()])
    reach = 3 * np.sqrt(covariances.diagonal(0, 1, 2))
    box = np.array([(means - reach).min(axis=0), (means + reach).max(axis=0)])
    if points is None or np.isnan(points).all(axis=0).any():
        return box
    low, high = np.nanquantile(points, [0.002, 0.998], axis=0)
    low, high = (
        np.minimum(low, (means - reach / 3).min(axis=0)),
        np.maximum(high, (means + reach / 3).max(axis=0)),
    )
    return np.where(high > low, [low - 0.12 * (high - low), high + 0.12 * (high - low)], box)


def _moments(points: Array) -> tuple[Array, Array]:
    # Clipping leaves a Gaussian as it is, and gives a heavy-tailed kernel a finite size.
    low, high = np.quantile(points, [0.16, 0.84], axis=0)
    margin = np.where(high > low, 1.5 * (high - low), np.inf)
    points = points.clip(low - margin, high + margin)
    covariance = np.atleast_2d(np.cov(points.T))
    return points.mean(axis=0), covariance + np.diag(1e-6 * covariance.diagonal() + 1e-200)


def _best_columns(draws: list[Array], sizes: Array, numeric: list[int]) -> list[int]:
    """The two columns in which the kernels lie furthest apart, measured by their own spread."""
    means, sizes = np.array([np.median(rows[:, numeric], axis=0) for rows in draws]), sizes / sizes.sum()
    within = np.vstack(
        [
            rows[: int(size * len(rows)) + 1, numeric] - mean
            for rows, size, mean in zip(draws, sizes, means, strict=True)
        ]
    )
    units = within.std(axis=0) + 0.1 * means.std(axis=0) + 1e-100
    between = (means - sizes @ means) / units * np.sqrt(sizes)[:, None]
    best = np.argsort(-(between**2).sum(axis=0), kind="stable")[:COLUMNS_WEIGHED]
    between, within = between[:, best], within[:, best] / units[best]
    inner = within.T @ within / len(within) + 0.02 * np.eye(len(best))
    pairs = np.transpose(np.triu_indices(len(best), 1))
    total, inside = (
        matrix[pairs[:, :, None], pairs[:, None]] for matrix in (inner + between.T @ between, inner)
    )
    return [numeric[place] for place in best[pairs[(np.linalg.det(total) / np.linalg.det(inside)).argmax()]]]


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


def _tag(ax: Axes, tags: list[str], centres: Array) -> None:
    """Write each tag at its centre, or just above the tags that are there already."""
    backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.8}
    size = TAG_SIZE * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    places = centres.copy()
    for j, (tag, place) in enumerate(zip(tags, places, strict=True)):
        while (abs(places[:j] - place) < size).all(axis=1).any():
            place[1] += size[1] / 2
        ax.annotate(tag, tuple(place), ha="center", va="center", fontsize="small", bbox=backing, zorder=4)


def _scatter(ax: Axes, estimator: Any, rows: Array, y: Any, numeric: list[int], palette: Array) -> None:
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(rows))[:ROWS_SHOWN]
    rows, tints = rows[shown], np.full((len(shown), 4), 0.5)
    if not hasattr(estimator, "classes_"):
        tints = palette[estimator.model_.likeliest_kernel(rows)]
    elif y is not None:
        for colour, name in zip(palette, estimator.classes_, strict=True):
            tints[np.asarray(y)[shown] == name] = colour
    findings = estimator.model_.findings
    steps = np.array([findings[column].step if column in findings else 0 for column in numeric])
    points = rows[:, numeric] + steps * rng.uniform(-JITTER, JITTER, (len(rows), len(numeric)))
    heights = points[:, 1] if len(numeric) > 1 else np.zeros(len(points))
    size = np.clip(4000 / len(rows), 6, 18)
    ax.scatter(points[:, 0], heights, s=size, c=tints, alpha=0.55, linewidths=0, zorder=2)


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
