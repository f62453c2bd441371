"""A mixture as a step that fills missing cells."""

import warnings
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from zmixfw.arrays import Array
from zmixfw.compute.resampled import Resampled
from zmixfw.compute.rows import Rows
from zmixfw.compute.threads import hold_blas
from zmixfw.data.frames import as_frame, with_zeros
from zmixfw.data.opening import open_source
from zmixfw.data.schema import Schema
from zmixfw.estimators.mixture import Mixture
from zmixfw.fitting.training import train_on
from zmixfw.kernels import FORMS, FactorAnalyser, FullGaussian, Transformed
from zmixfw.selection.clusters.layouts import MAX_MATRIX_COLUMNS, log_knots
from zmixfw.selection.imputation import best_imputer
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each missing cell with its expectation given the rest of its row, or with its likeliest level.

    Args:
        estimator: An unfitted `Mixture`. Default: one Gaussian or up to 12, whichever better fills cells
            hidden in held-out rows. Above 100 numeric columns, a factor analyser.
        random_state, missing_values, preprocess: As in `MixtureClassifier`. If given, they replace the
            estimator's.
        sample_posterior: Draw each missing cell, from a model that was refitted to resampled rows. Each
            `random_state` then gives one proper imputation, for Rubin's rules. With more than ten rows for
            each column, AIC chooses that model, and may take logs of skewed columns. Default: False.
        keep_empty_features: Fill a column that had no value in `fit` with 0. Default: False, which drops it.

    Attributes:
        estimator_: The fitted mixture. Its `draw_missing` gives intervals.
        is_empty_: (d,), which columns had no value.

    Example:
        >>> from zmixfw import Mixture
        >>> X = [[x, 2.0 * x] for x in range(50)]
        >>> MixtureImputer(Mixture(1)).fit(X).transform([[10, float("nan")]]).round()
        array([[10., 20.]])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        random_state: Any = None,
        missing_values: Any = None,
        preprocess: bool | str = "auto",
        sample_posterior: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.missing_values = missing_values
        self.preprocess = preprocess
        self.sample_posterior = sample_posterior
        self.keep_empty_features = keep_empty_features

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X (n, d), an array or a data frame with missing cells."""
        given = {"random_state": self.random_state, "missing_values": self.missing_values}
        settings = {name: value for name, value in given.items() if value is not None}
        settings |= {} if self.preprocess == "auto" else {"preprocess": self.preprocess}
        mixture = clone(Mixture() if self.estimator is None else self.estimator).set_params(**settings)
        with hold_blas():
            schema, rows = _read(X, sample_weight, mixture)
            found = sketch(rows, 1)
            if (is_empty := np.isnan(found.low)).any():  # a constant column tells the model nothing
                X = with_zeros(X, is_empty)
                schema, rows = _read(X, sample_weight, mixture)
                found = sketch(rows, 1)
            survey = schema.survey(rows, found.looked_over(rows))
            if self.estimator is None:
                candidates = _candidates(survey, self.sample_posterior, may_take_logs=bool(self.preprocess))
                mixtures = [each.set_params(**settings) for each in candidates]
                mixture = mixtures[best_imputer([each.options() for each in mixtures], schema, survey)]
            mixture.fit(X, y, sample_weight)
            self.estimator_ = _refitted_to_a_resample(mixture, survey) if self.sample_posterior else mixture
        self.is_empty_ = is_empty
        return self

    def transform(self, X: Any) -> Any:
        """X (n, d) with no missing cell. It is a data frame if X and the rows of `fit` are."""
        check_is_fitted(self)
        shown = (
            with_zeros(X, self.is_empty_, keep_given=self.keep_empty_features) if self.is_empty_.any() else X
        )
        if self.sample_posterior:
            (filled,) = self.estimator_.draw_missing(shown, n_draws=1)
        else:
            filled = self.estimator_.impute(shown)
        if not self.estimator_.columns_.from_frame and not hasattr(filled, "__dask_graph__"):
            filled = np.asarray(filled)  # `set_output` would look for the names of fit in a frame
        if self._is_kept.all():
            return filled
        message = f"Dropping the columns with no value in fit: {np.flatnonzero(self.is_empty_).tolist()}."
        warnings.warn(message, stacklevel=2)
        frame, kept = as_frame(filled), np.flatnonzero(self._is_kept).tolist()
        return filled[:, kept] if frame is None else frame[:, kept].to_native()

    @property
    def _is_kept(self) -> Array:
        return np.asarray(~self.is_empty_ | self.keep_empty_features)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the columns that `transform` gives."""
        return super().get_feature_names_out(input_features)[self._is_kept]

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _read(X: Any, sample_weight: Any, mixture: Mixture) -> tuple[Schema, Rows]:
    source = open_source(X, None, sample_weight)
    schema = Schema.discover(source, missing_values=mixture.missing_values)
    return schema, source.rows(schema.batches)


def _refitted_to_a_resample(mixture: Mixture, survey: Survey) -> Mixture:
    """Its parameters are then about a draw from their posterior."""
    options = mixture.options()
    resampled = attrs.evolve(survey, rows=Resampled(survey.rows, options.seed))
    fitted = train_on(options.replace(tol=min(options.tol, 1e-5)), mixture.fitted_, resampled)
    return mixture.holding(attrs.evolve(fitted, choice=mixture.fitted_.choice))


def _candidates(survey: Survey, for_inference: bool, may_take_logs: bool) -> list[Mixture]:
    """The simplest first. One Gaussian regresses each column on the others, and its prior is a ridge."""
    numeric = np.flatnonzero(survey.n_levels == 0)
    d = len(numeric)
    searched = Mixture("auto", max_kernels=12, criterion="aic", n_init=2, tol=1e-3)
    if not d:
        return [searched]
    if d > MAX_MATRIX_COLUMNS:
        families = [FactorAnalyser(n_factors=count) for count in (8, 24)]
        return [Mixture(1, kernel=family, tol=1e-4 * d, preprocess=False) for family in families]
    forms = [FORMS[name]() for name in ("EEE", "VEE", "VVV")]
    if for_inference and survey.totals.sum() > 10 * d:
        # Draws need the whole distribution right, not just its mean. So the likelihood chooses.
        logs = log_knots(survey.select(numeric)) if may_take_logs else {}
        on_logs = [Transformed(family=form, knots=logs) for form in forms if logs]
        return [searched.set_params(kernel=[*forms, *on_logs])]
    gaussians = [FullGaussian(prior_strength=rows, prior_sphericity=1) for rows in (1e-3, d / 2, 2 * d)]
    single = [Mixture(1, kernel=gaussian, tol=1e-3, preprocess=False) for gaussian in gaussians]
    return [*single, searched.set_params(kernel=forms)]
