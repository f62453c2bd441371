"""Choose the source that suits the user's X."""

from typing import Any

import numpy as np

from zmixfw.data.soft_labels import SoftLabels
from zmixfw.data.source import LocalSource, Source, checked_partition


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
