"""Pictures of fitted estimators. Needs the `plot` extra. Each function takes `ax`, and returns the axes.

Example:
    >>> from sklearn.datasets import load_iris
    >>> from zmixfw import MixtureClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot_kernels(MixtureClassifier().fit(X, y), X, y, ax=Figure().subplots())
"""

from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from zmixfw.plots.charts import plot_choice, plot_history, plot_lambda, plot_sharing
from zmixfw.plots.kernels import CannotDraw, plot_kernels

__all__ = ["overview", "plot_choice", "plot_history", "plot_kernels", "plot_lambda", "plot_sharing"]


def overview(estimator: Any) -> Figure:
    """A figure with every picture that a model allows without its data."""
    figure = Figure(figsize=(15, 8), layout="constrained")
    axes = figure.subplot_mosaic("KS;KH", width_ratios=[5, 4], height_ratios=[3, 2])
    axes["K"].set_visible(False)
    with suppress(CannotDraw):
        plot_kernels(estimator, ax=axes["K"]).set_visible(True)
    plot_sharing(estimator, ax=axes["S"])
    plot_history(estimator, ax=axes["H"])
    return figure
