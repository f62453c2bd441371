"""Colours, labels and axes that all the pictures share."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from zmixfw.arrays import Array
from zmixfw.data.opening import rows_in_memory
from zmixfw.text import printable

LONGEST_LABEL = 28


class CannotDraw(ValueError):
    """The model has nothing to show in this picture."""


def single(estimator: Any) -> Any:
    """The fitted estimator, or the weightiest of those that it averages."""
    check_is_fitted(estimator)
    return getattr(estimator, "estimators_", [estimator])[0]


def numeric_rows(estimator: Any, X: Any) -> Array | None:
    return None if X is None else rows_in_memory(estimator.fitted_.schema, X)


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def colours(count: int) -> Array:
    """RGBA rows, as distinct as `count` allows."""
    strong = np.vstack(
        [colormaps["tab10"](range(10)), colormaps["tab20b"](range(0, 20, 2)), colormaps["Set2"](range(7))]
    )
    return strong[:count] if count <= len(strong) else colormaps["turbo"](np.linspace(0.05, 0.95, count))


def label(value: Any, longest: int = LONGEST_LABEL) -> str:
    """Users' text, kept short, with dollar signs that Matplotlib will not read as mathematics."""
    text = printable(value)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def class_labels(estimator: Any) -> list[str]:
    return [label(name) for name in getattr(estimator, "classes_", ["all rows"])]
