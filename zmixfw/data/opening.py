"""Choose the source that suits the user's X."""

from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.schema import Schema
from zmixfw.data.soft_labels import SoftLabels
from zmixfw.data.source import LocalSource, Partition, Source, checked_partition


def open_source(X: Any, y: Any = None, weights: Any = None) -> Source:
    if hasattr(X, "__dask_graph__"):
        from zmixfw.data.dask_source import DaskSource

        return DaskSource.open(X, y, weights)
    labels = y.values if isinstance(y, SoftLabels) else y
    if hasattr(labels, "__dask_graph__") or hasattr(weights, "__dask_graph__"):
        raise ValueError(
            "X is not a Dask collection, so y and sample_weight cannot be. Call their compute()."
        )
    return LocalSource(checked_partition(X, y, weights), isinstance(X, np.memmap) and X.filename is not None)


def in_memory(source: Source) -> Partition:
    """All the rows, for work that is not done partition by partition."""
    if not isinstance(source, LocalSource):
        raise ValueError("This needs rows in memory. Call compute() on them, or on a sample of them.")
    return source.whole


def rows_in_memory(schema: Schema, X: Any) -> Array:
    """X, which must have the schema's columns, as numbers (n, d)."""
    rows = in_memory(open_source(X)).X
    schema.columns.check(rows)
    return np.asarray(schema.matrix(rows), dtype=float)
