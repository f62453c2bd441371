"""The choice of a count, the sharing matrix, the objective by iteration, and error against λ."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import clone
from sklearn.model_selection import validation_curve
from sklearn.utils.validation import check_is_fitted

from zmixfw.plots.style import axes, class_labels, label, single

NAMED_LINES = 5


def plot_choice(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """What an estimator chose from: the score against the number of kernels, with a line for each family.

    Example:
        >>> from zmixfw import Mixture
        >>> from matplotlib.figure import Figure
        >>> fitted = Mixture([1, 2], kernel="full").fit(np.arange(20)[:, None])
        >>> plot_choice(fitted, ax=Figure().subplots()).get_xlabel()
        'clusters'
    """
    check_is_fitted(estimator)
    choice = getattr(estimator, "choice_", None)
    if not (trials := choice.trials if choice else getattr(estimator, "cv_results_", None)):
        raise ValueError("This estimator was told its size, so it had nothing to choose from.")
    is_clustering, ax = "kernel" in trials, axes(ax)
    # A model that was saved by an earlier release lacks the later columns.
    measures = (getattr(estimator, "criterion", ""), "log_loss", "brier", "bic")
    measure = next(name for name in measures if name in trials)
    names = np.asarray(trials["kernel" if is_clustering else "candidate"])
    counts, scores = np.asarray(trials["n_kernels"]), np.asarray(trials[measure])
    ranked = list(dict.fromkeys(names[scores.argsort(kind="stable")].tolist()))
    for place, name in enumerate(ranked):
        line = np.flatnonzero(names == name)[counts[names == name].argsort()]
        words = textwrap.fill(label(name.replace("prior_", ""), 180), 70)
        style = (
            {"color": f"C{place}", "label": words} if place < NAMED_LINES else {"color": "0.8", "zorder": 1}
        )
        ax.plot(counts[line], scores[line], marker=".", linewidth=1, **style)
    chosen = np.flatnonzero(trials["chosen"]) if "chosen" in trials else scores.argmin(axis=0, keepdims=True)
    ax.plot(counts[chosen], scores[chosen], "ko", markersize=12, fillstyle="none")
    ax.set_xscale("log")
    ticks = np.unique(counts)
    ticks = ticks[np.unique((6 * np.log(ticks)).astype(int), return_index=True)[1]]
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()
    # Hopeless models must not flatten the rest.
    is_shown = (counts <= 3 * counts[chosen].max()) & np.isin(names, ranked[:NAMED_LINES])
    least = scores[chosen].min()
    span = max(*scores[is_shown], *scores[chosen]) - least
    if span > 0 and len(scores) > 10:
        ax.set_ylim(least - 0.08 * span, least + 1.3 * span)
    ax.legend(fontsize="x-small")
    words = (
        measure.upper().replace("HALF", "half") if is_clustering else f"held-out {measure.replace('_', ' ')}"
    )
    ax.set(
        xlabel="clusters" if is_clustering else "kernels",
        ylabel=f"{words} (lower is better)",
        title="The choice",
    )
    return ax


def plot_sharing(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """The weights π as a matrix of classes by kernels, grouped by main class. Masked weights are grey.

    Example:
        >>> from matplotlib.figure import Figure
        >>> from zmixfw import MixtureClassifier
        >>> plot_sharing(MixtureClassifier(1).fit([[0], [1]], [0, 1]), ax=Figure().subplots()).get_xlabel()
        'kernel'
    """
    estimator = single(estimator)
    model, ax = estimator.model_, axes(ax)
    order = np.argsort(model.class_given_kernel.argmax(axis=1), kind="stable")
    weights = np.where(model.z, model.weights, np.nan)[order].T
    image = ax.imshow(
        weights,
        cmap=colormaps["Blues"].with_extremes(bad="0.8"),
        vmin=0,
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax, label="weight in the class (grey: masked)")
    kernel_step, class_step = -(-len(order) // 20), -(-model.n_classes // 30)
    ax.set_xticks(range(0, len(order), kernel_step), map(str, order[::kernel_step]), fontsize="small")
    ax.set_yticks(
        range(0, model.n_classes, class_step), class_labels(estimator)[::class_step], fontsize="small"
    )
    ax.set(xlabel="kernel", title="Which classes use which kernels" if model.n_classes > 1 else "Weights")
    return ax


def plot_history(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """The objective by iteration, one line for each run. Each run has an objective of its own.

    Example:
        >>> from matplotlib.figure import Figure
        >>> from zmixfw import Mixture
        >>> len(plot_history(Mixture().fit([[0], [1]]), ax=Figure().subplots()).lines)
        1
    """
    estimator = single(estimator)
    ax, start = axes(ax), 0
    for number, history in enumerate(estimator.history_, 1):
        ax.plot(start + np.arange(len(history)), history, marker=".", label=f"run {number}")
        if number > 1:
            ax.axvline(start, color="0.8", linewidth=1, zorder=0)
        start += len(history) - 1
    if 1 < len(estimator.history_) <= 8:
        ax.legend(fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    low, high = ax.get_ylim()
    if high - low < 1:  # do not magnify rounding
        ax.set_ylim(low - 0.5, high + 0.5)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="iteration", ylabel="objective", title="Training")
    return ax


def plot_lambda(
    estimator: Any,
    X: Any,
    y: Any,
    lams: Sequence[float] = (0, 0.01, 0.03, 0.1, 0.3, 1),
    *,
    cv: Any = 5,
    ax: Axes | None = None,
) -> Axes:
    """Cross-validated error against λ, with one standard error, for a `MixtureClassifier` or copies of it.

    A constraint with no `lam` option is replaced by "aprbf".

    Example:
        >>> from matplotlib.figure import Figure
        >>> from zmixfw import MixtureClassifier
        >>> X, y = np.arange(20)[:, None], np.arange(20) > 9
        >>> plot_lambda(MixtureClassifier(2), X, y, [0, 1], cv=2, ax=Figure().subplots()).get_ylabel()
        'cross-validated error (%)'
    """
    estimator, ax = clone(estimator), axes(ax)
    if "constraint__lam" not in estimator.get_params():
        estimator.set_params(constraint="aprbf")
    scores = validation_curve(
        estimator, X, y, param_name="constraint__lam", param_range=lams, cv=cv, error_score="raise"
    )
    errors = 100 * (1 - scores[1])
    ax.errorbar(
        range(len(lams)),
        errors.mean(axis=1),
        errors.std(axis=1, ddof=1) / np.sqrt(errors.shape[1]),
        marker="o",
        capsize=3,
    )
    ax.set_xticks(range(len(lams)), [f"{lam:g}" for lam in lams])
    ax.set(xlabel="λ (0 is separate, 1 is shared)", ylabel="cross-validated error (%)")
    return ax
