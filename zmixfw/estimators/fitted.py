"""Using one fitted mixture model: densities, imputation, samples and information criteria."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from zmixfw.arrays import Array
from zmixfw.data.frames import is_frame
from zmixfw.data.source import Partition
from zmixfw.estimators import criteria
from zmixfw.estimators.base import Estimator
from zmixfw.estimators.records import Training
from zmixfw.findings import Finding, blanked, without_absurd_cells
from zmixfw.model import MixtureModel
from zmixfw.part import check_number


class ModelEstimator(Estimator):
    random_state: Any
    model_: MixtureModel
    _training: Training

    def _posterior(self, method: Callable[..., Array]) -> Callable[..., Array]:
        """A method of the model, made blind to absurd cells and to columns that were constant in training."""
        check, model, training = self._value_check(), self.model_, self._training
        low, constant, plain_range = training.low, training.low == training.high, training.plain_range
        spiky = {column: own for column, own in training.findings.items() if own.spikes}

        def blind(X: Array, *labels: Array | None) -> Array:
            X = np.where(constant, low, check(X)) if constant.any() else check(X)
            plain = blanked(X, spiky) if spiky else X
            if (sensible := without_absurd_cells(plain, plain_range)) is not plain:
                X = np.where(np.isnan(sensible) & ~np.isnan(plain), np.nan, X)
            return method(model, X, *labels)

        return blind

    @property
    def findings_(self) -> dict[Any, Finding]:
        """By column name, the steps, spikes, sentinels and wild cells that training found and allowed for."""
        check_is_fitted(self)
        return {self._schema.columns.names[c]: finding for c, finding in self._training.findings.items()}

    def _value_check(self) -> Callable[[Array], Array]:
        check_is_fitted(self)
        kernel, names = self.model_.kernel, self._schema.columns.names

        def check(X: Array) -> Array:
            kernel.check_values(X, names)
            return X

        return check

    def score_samples(self, X: Any) -> Any:
        """log p(x) for each row, (n,). Missing cells are integrated out."""
        check = self._value_check()
        model = self.model_
        return self._map(X, lambda rows: model.log_density(check(rows)))

    def impute(self, X: Any, y: Any = None) -> Any:
        """X with each missing cell replaced by its conditional expectation, or its likeliest level.

        A classifier uses the labels `y` (n,) where they are known. A data frame comes back as a data frame.
        """
        source = self._open(X, y if y is None else self._labels(y))
        schema, guess = self._schema, self._posterior(MixtureModel.impute)

        def fill(part: Partition) -> Array:
            rows = schema.matrix(part.X)
            guesses = guess(rows, None if part.y is None else schema.labels(part.y))
            return np.where(np.isnan(rows), guesses, rows)

        filled = source.map(fill, lambda: np.empty((0, len(schema.columns.names))))
        if is_frame(source.template) and isinstance(filled, np.ndarray):
            return schema.columns.fill(source.template, filled)
        if schema.columns.levels:
            raise ValueError(
                "For a Dask data frame with categories, call X.map_partitions(estimator.impute)."
            )
        return filled

    def _sample(self, n_samples: int, label: int | None, random_state: Any) -> tuple[Any, Array, Array]:
        check_is_fitted(self)
        check_number("n_samples", n_samples, 1, whole=True)
        seed = self.random_state if random_state is None else random_state
        X, classes, kernels = self.model_.sample(n_samples, label, seed)
        columns = self._schema.columns
        return columns.decode(X) if columns.from_frame else X, classes, kernels

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters. Masked, frozen and empty ones count as none."""
        check_is_fitted(self)
        return criteria.n_parameters(self.model_, self._training.frozen, self._training.totals)

    def _totals(self, X: Any, y: Any, sample_weight: Any, *, entropy: bool = False) -> criteria.Totals:
        labels = None if y is None else self._labels(y)
        source, schema, model = self._open(X, labels, sample_weight), self._schema, self.model_
        check = self._value_check()
        return criteria.of_source(source, model, schema, check, entropy=entropy)

    def bic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better. A classifier given `y` scores p(x, k)."""
        return self._totals(X, y, sample_weight).bic(self.n_parameters_)

    def aic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better. A classifier given `y` scores p(x, k)."""
        return 2 * (self._totals(X, y, sample_weight).loss + self.n_parameters_)

    def icl(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: BIC less 2 Σ log max_j P(j | row). Lower is better."""
        return self._totals(X, y, sample_weight, entropy=True).bic(self.n_parameters_)

    def check_consistent(self) -> None:
        """Raise `ValueError` unless the fitted attributes fit together, as they may not in a damaged file."""
        model, schema, training = self.model_, self._schema, self._training
        classes = {
            model.n_classes,
            len(schema.classes),
            len(getattr(self, "classes_", schema.classes)),
            len(training.totals) - 1,
        }
        features = {self.n_features_in_, len(schema.columns.names), len(training.low), len(training.high)}
        kernels = {model.n_kernels, sum(len(member.state.point.weights) for member in training.members)}
        for name, sizes in (("classes", classes), ("features", features), ("kernels", kernels)):
            if len(sizes) > 1:
                raise ValueError(
                    f"its shapes are inconsistent: the number of {name} is given as {sorted(sizes)}."
                )
        try:
            model.log_density(training.low[None])
        except ValueError:
            raise ValueError(f"its parameters' shapes do not fit {self.n_features_in_} features.") from None
