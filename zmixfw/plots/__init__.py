"""Pictures of fitted estimators. Needs the `plot` extra. Each `plot_` function takes `ax`, and returns it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from zmixfw.plots.charts import plot_choice, plot_history, plot_lambda, plot_sharing
from zmixfw.plots.kernels import plot_kernels
from zmixfw.plots.profiles import plot_profiles
from zmixfw.plots.style import CannotDraw, single

__all__ = [
    "overview",
    "plot_choice",
    "plot_history",
    "plot_kernels",
    "plot_lambda",
    "plot_profiles",
    "plot_sharing",
]


def overview(estimator: Any, X: Any = None, y: Any = None) -> Figure:
    """A figure with each picture that has something to say of this model, over the rows X and y if given.

    Example:
        >>> from zmixfw import Mixture
        >>> figure = overview(Mixture(2).fit([[0.1], [0.2], [5.1], [5.2]]))
        >>> figure.axes[0].get_title()
        'Where the clusters lie'
    """
    one, panels = single(estimator), list[Callable[..., Any]]()
    drawers = [partial(plot_kernels, one, X, y), partial(plot_profiles, one, X)]
    for panel in drawers if one.model_.n_kernels > 1 else drawers[:1]:
        with suppress(CannotDraw):
            panel(ax=Figure().subplots())
            panels.append(panel)
    if ((one.model_.class_given_kernel > 0.01).sum(axis=1) > 1).any():
        panels.append(partial(plot_sharing, one))
    if one is not estimator or (hasattr(one, "choice_") and one.choice_.trials):
        panels.append(partial(plot_choice, estimator))
    if not panels or not one.converged_:
        panels.append(partial(plot_history, one))

    n_columns = len(panels) if len(panels) < 4 else -(-len(panels) // 2)
    figure = Figure(figsize=(7.5 * n_columns, 6 * -(-len(panels) // n_columns)), layout="constrained")
    for place, draw in enumerate(panels, 1):
        draw(ax=figure.add_subplot(-(-len(panels) // n_columns), n_columns, place))
    if one is not estimator:
        figure.suptitle(f"The weightiest of {len(estimator.estimators_)} averaged models, and all the trials")
    return figure
