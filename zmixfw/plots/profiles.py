"""What sets each kernel apart, as a coloured table."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from zmixfw.inspection.profiles import Groups, profiles
from zmixfw.inspection.summary import rounded
from zmixfw.plots.style import CannotDraw, axes, class_labels, label, numeric_rows, single

KERNELS_SHOWN = 30
COLUMNS_SHOWN = 10


def plot_profiles(estimator: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each kernel's mean, or favourite level, in the ten columns that part the kernels most.

    The colour is the gap to all the rows. A classifier with more than 30 kernels shows its classes instead.
    Only a family with no sampler needs the rows X (n, d).

    Example:
        >>> from matplotlib.figure import Figure
        >>> from zmixfw import Mixture
        >>> plot_profiles(Mixture(2).fit([[0.1], [0.2], [5.1], [5.2]]), ax=Figure().subplots()).get_title()
        'What sets each cluster apart'
    """
    estimator = single(estimator)
    model, names, is_classifier = estimator.model_, estimator.columns_.names, hasattr(estimator, "classes_")
    by_class = is_classifier and model.n_kernels > KERNELS_SHOWN
    groups = (Groups.of_classes if by_class else Groups.of_kernels)(estimator.fitted_, KERNELS_SHOWN)
    order = groups.classes.argmax(axis=1).argsort(kind="stable")
    numbers, sizes, mixes, classes = (field[order] for field in groups)
    try:
        found = profiles(estimator.fitted_, mixes, numeric_rows(estimator, X))
    except NotImplementedError:
        raise CannotDraw(f"{type(model.kernel).__name__} has no sampler, so pass the rows X.") from None
    ax, is_roomy = axes(ax), len(numbers) <= 14
    columns = np.argsort(-sizes @ found.apart**2, kind="stable")[:COLUMNS_SHOWN]
    image = ax.imshow(found.apart[:, columns], cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="gap to all rows, in deviations")
    for (row, place), gap in np.ndenumerate(found.apart[:, columns]):
        at = row, columns[place]
        text = rounded(float(found.centres[at]), 3 * float(found.spreads[at]))
        if found.levels[at] is not None:
            text = label(found.levels[at], 9) + ("\n" if is_roomy else " ") + f"{found.centres[at]:.0%}"
        size = "small" if is_roomy else "x-small"
        ax.text(
            place, row, text, ha="center", va="center", fontsize=size, color="w" if abs(gap) > 1.6 else "k"
        )
    mains = np.array(class_labels(estimator))[classes.argmax(axis=1)]
    ticks = (
        mains
        if by_class
        else (f"{j}" + f": {k}" * is_classifier for j, k in zip(numbers, mains, strict=True))
    )
    ticks = (f"{tick} ({size:.1%})" for tick, size in zip(ticks, sizes, strict=True))
    ax.set_yticks(range(len(numbers)), ticks, fontsize="small")
    ax.set_xticks(
        range(len(columns)), [label(names[c]) for c in columns], rotation=35, ha="right", fontsize="small"
    )
    unit = "class" if by_class else "kernel" if is_classifier else "cluster"
    count = model.n_classes if by_class else model.n_kernels
    ax.set_ylabel(unit + ": main class" * (unit == "kernel") + " (share of rows)")
    ax.set_title(f"What sets each {unit} apart" + f" ({len(numbers)} of {count})" * (count > len(numbers)))
    return ax
