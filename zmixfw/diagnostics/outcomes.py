"""What a column that the model never saw is like in each cluster."""

from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.opening import rows_in_memory
from zmixfw.data.schema import check_weights, is_marker
from zmixfw.data.source import as_column, checked_partition
from zmixfw.diagnostics.problems import fitted_of

MAX_LEVELS = 100


def outcome_means(estimator: Any, X: Any, outcome: Any, sample_weight: Any = None) -> dict[str, Array]:
    """An outcome's mean in each cluster, corrected for rows that are put in the wrong one.

    Plain means over each cluster's rows lie too close together. The weights of Bolck, Croon and Hagenaars
    (2004) undo that. The standard errors are sandwich estimates, and take the fitted model as known.

    Args:
        estimator: A fitted `Mixture`.
        X: (n, d), in memory.
        outcome: (n,), numbers, or text or categories. Rows where it is missing are left out.
        sample_weight: (n,), the rows that each one stands for. Default: 1.

    Returns:
        Columns for a data frame: "cluster", "mean", "standard_error" and the "uncorrected" mean. For
        categories there is a row for each cluster and "level", and the mean is that level's share. A
        corrected share can fall a little outside 0 to 1.

    Example:
        >>> from zmixfw import Mixture
        >>> X = [[0.1], [0.2], [5.1], [5.2]]
        >>> outcome_means(Mixture(2).fit(X), X, [1, 3, 10, 20])["mean"].round()
        array([ 2., 15.])
    """
    fitted = fitted_of(estimator)
    posterior = fitted.predictor.kernel_posterior(rows_in_memory(fitted.schema, X))
    is_known, values, levels = _read(outcome, len(posterior))
    given = check_weights(checked_partition(posterior, None, sample_weight).weights)
    counts = np.ones(len(posterior)) if given is None else given
    assigned = np.eye(posterior.shape[1])[posterior.argmax(axis=1)]
    for cluster in np.flatnonzero(counts[is_known] @ assigned[is_known] == 0):
        raise ValueError(f"Cluster {cluster} is the likeliest of no row that has an outcome.")
    confusion = (posterior.T * counts) @ assigned / (counts @ posterior)[:, None]
    assigned, counts = assigned[is_known], counts[is_known]
    weights = assigned @ np.linalg.inv(confusion)
    sizes = (counts @ weights)[:, None]
    means = (weights.T * counts) @ values / sizes
    squares = [(counts * weights[:, j] ** 2) @ (values - mean) ** 2 for j, mean in enumerate(means)]
    return {
        "cluster": np.arange(len(means)).repeat(values.shape[1]),
        **({} if levels is None else {"level": np.tile(levels, len(means))}),
        "mean": means.ravel(),
        "standard_error": (np.sqrt(squares) / abs(sizes)).ravel(),
        "uncorrected": ((assigned.T * counts) @ values / (counts @ assigned)[:, None]).ravel(),
    }


def _read(outcome: Any, n_rows: int) -> tuple[Array, Array, Array | None]:
    """Which rows have an outcome; those as a column, or as one for each level; and the levels."""
    cells = as_column("y", outcome)
    if cells.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, so outcome must have shape ({n_rows},); got {cells.shape}.")
    is_known = ~is_marker(cells, np.nan)
    known = np.array(cells[is_known].tolist())
    is_declared = str(getattr(outcome, "dtype", "")).lower().startswith(("categor", "enum"))
    if known.dtype.kind in "biuf" and not is_declared:
        return is_known, known[:, None].astype(float), None
    if len(levels := np.unique(known)) > MAX_LEVELS:
        raise ValueError(f"outcome has over {MAX_LEVELS} levels. If they are numbers, convert them.")
    return is_known, (known[:, None] == levels).astype(float), levels
