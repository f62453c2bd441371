"""The methods that the two classifiers share."""

from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from zmixfw.arrays import Array
from zmixfw.data.schema import check_present, check_weights, is_marker
from zmixfw.data.source import Partition
from zmixfw.estimators.base import Estimator, fitted_attribute


class Labelled(ClassifierMixin, Estimator):  # type: ignore[misc]
    classes_ = fitted_attribute("schema.classes", "(K,), the sorted labels.")

    def predict(self, X: Any) -> Any:
        """The likeliest label of each row, (n,)."""
        return self._predict(X, "likeliest_class", labels=self.classes_)

    def predict_proba(self, X: Any) -> Any:
        """P(k | x), (n, K), with columns in the order of `classes_`."""
        return self._predict(X, "class_posterior", self.classes_.shape)

    def predict_log_proba(self, X: Any) -> Any:
        """log P(k | x), (n, K). It stays accurate where the probability underflows."""
        return self._predict(X, "class_log_posterior", self.classes_.shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled rows that are classified right."""
        source, schema, predictor = (
            self._open_labelled(X, y, sample_weight),
            self.fitted_.schema,
            self._predictor(),
        )

        def count(part: Partition) -> Array:
            known, weights = ~is_marker(part.y, schema.unlabeled), check_weights(part.weights)
            check_present(labels := part.y[known])
            if known.any() and isinstance(labels[0], str) != isinstance(schema.classes[0], str):
                raise ValueError(
                    f"y holds {labels.tolist()[0]!r}, but the classes are {schema.classes.tolist()}."
                )
            right = schema.classes[predictor.likeliest_class(schema.matrix(part.X))][known] == labels
            weights = np.ones(len(right)) if weights is None else weights[known]
            return np.array([weights @ right, weights.sum()])

        right, total = source.reduce(count, add)
        if not total:
            raise ValueError("There is no labelled row with a weight above zero to score.")
        return float(right / total)
