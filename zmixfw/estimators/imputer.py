"""A mixture as a step that fills missing cells."""

from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from zmixfw.compute.threads import hold_blas
from zmixfw.data.opening import open_source
from zmixfw.data.schema import Schema
from zmixfw.estimators.mixture import Mixture
from zmixfw.kernels import FactorAnalyser, FullGaussian
from zmixfw.selection.clusters.layouts import MAX_MATRIX_COLUMNS
from zmixfw.selection.imputation import best_imputer
from zmixfw.survey import Survey


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each missing cell with its expectation given the rest of its row, or with its likeliest level.

    Args:
        estimator: An unfitted `Mixture`. Default: one Gaussian or up to 12, whichever better fills cells
            hidden in held-out rows. Above 100 numeric columns, a factor analyser.
        random_state, missing_values, preprocess: As in `MixtureClassifier`. If given, they replace the
            estimator's.

    Attributes:
        estimator_: The fitted mixture. Its `draw_missing` gives intervals.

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
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.missing_values = missing_values
        self.preprocess = preprocess

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X (n, d), an array or a data frame with missing cells."""
        given = {"random_state": self.random_state, "missing_values": self.missing_values}
        settings = {name: value for name, value in given.items() if value is not None}
        settings |= {} if self.preprocess == "auto" else {"preprocess": self.preprocess}
        if self.estimator is None:
            with hold_blas():
                source = open_source(X, None, sample_weight)
                schema = Schema.discover(source, missing_values=self.missing_values)
                survey = schema.survey(source.rows(schema.batches))
                mixtures = [mixture.set_params(**settings) for mixture in _candidates(survey)]
                mixture = mixtures[best_imputer([mixture.options() for mixture in mixtures], schema, survey)]
        else:
            mixture = clone(self.estimator).set_params(**settings)
        self.estimator_ = mixture.fit(X, y, sample_weight)
        return self

    def transform(self, X: Any) -> Any:
        """X (n, d) with no missing cell. A data frame comes back as a data frame."""
        check_is_fitted(self)
        return self.estimator_.impute(X)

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


def _candidates(survey: Survey) -> list[Mixture]:
    """The simplest first. One Gaussian regresses each column on the others, and its prior is a ridge."""
    d = int((survey.n_levels == 0).sum())
    searched = Mixture("auto", max_kernels=12, criterion="aic", n_init=2, tol=1e-3)
    if not d:
        return [searched]
    if d > MAX_MATRIX_COLUMNS:
        families = [FactorAnalyser(n_factors=count) for count in (8, 24)]
        return [Mixture(1, kernel=family, tol=1e-4 * d, preprocess=False) for family in families]
    gaussians = [FullGaussian(prior_strength=rows, prior_sphericity=1) for rows in (1e-3, d / 2, 2 * d)]
    single = [Mixture(1, kernel=gaussian, tol=1e-3, preprocess=False) for gaussian in gaussians]
    return [*single, searched.set_params(kernel=["EEE", "VEE", "VVV"])]
