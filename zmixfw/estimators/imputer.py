"""A mixture as a step that fills missing cells."""

from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from zmixfw.estimators.mixture import Mixture


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each missing cell with its expectation given the rest of its row, or with its likeliest level.

    Args:
        estimator: An unfitted `Mixture`. Default: the best by AIC of up to 12 Gaussians with correlations.
        random_state: The seed, in place of the estimator's. Default: none.

    Attributes:
        estimator_: The fitted mixture. Its `draw_missing` gives intervals.

    Example:
        >>> X = [[x, 2.0 * x] for x in range(50)]
        >>> MixtureImputer(Mixture(1)).fit(X).transform([[10, float("nan")]]).round()
        array([[10., 20.]])
    """

    def __init__(self, estimator: Any = None, *, random_state: Any = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X (n, d), an array or a data frame with missing cells."""
        usual = Mixture(
            "auto", max_kernels=12, kernel=["EEE", "VEE", "VVV"], criterion="aic", n_init=2, tol=1e-3
        )
        mixture = usual if self.estimator is None else clone(self.estimator)
        if self.random_state is not None:
            mixture.set_params(random_state=self.random_state)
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
