"""What the classifiers share: labels and accuracy, from a function that gives class posteriors."""

from collections.abc import Callable
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from zmixfw.arrays import Array
from zmixfw.data.schema import check_present, check_weights, is_marker
from zmixfw.data.source import Partition
from zmixfw.estimators.base import Estimator


class Labelled(ClassifierMixin, Estimator):  # type: ignore[misc]
    classes_: Array

    def _class_posterior(self) -> Callable[[Array], Array]:
        """A function from numeric rows to P(k | x). It may be sent to a worker."""
        raise NotImplementedError

    def _likeliest(self) -> Callable[[Array], Array]:
        posterior = self._class_posterior()
        return lambda rows: posterior(rows).argmax(axis=1)

    def _labels(self, y: Any) -> Any:
        if y is None:
            name = type(self).__name__
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None. Use Mixture to cluster."
            )
        return y

    def predict(self, X: Any) -> Any:
        """The likeliest label of each row, (n,)."""
        choose, classes = self._likeliest(), self.classes_
        return self._map(X, lambda rows: classes[choose(rows)])

    def predict_proba(self, X: Any) -> Any:
        """P(k | x), (n, K), with columns in the order of `classes_`."""
        return self._map(X, self._class_posterior())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled rows that are classified right."""
        source, schema, choose = (
            self._open(X, self._labels(y), sample_weight),
            self._schema,
            self._likeliest(),
        )

        def count(part: Partition) -> Array:
            known, weights = ~is_marker(part.y, schema.unlabeled), check_weights(part.weights)
            check_present(part.y[known])
            if known.any() and isinstance(part.y[known][0], str) != isinstance(schema.classes[0], str):
                raise ValueError(
                    f"y holds {part.y[known].tolist()[0]!r}, but the classes are {schema.classes.tolist()}."
                )
            right = schema.classes[choose(schema.matrix(part.X))][known] == part.y[known]
            weights = np.ones(len(right)) if weights is None else weights[known]
            return np.array([weights @ right, weights.sum()])

        right, total = source.reduce(count, add)
        if not total:
            raise ValueError("There is no labelled row with a weight above zero to score.")
        return float(right / total)
