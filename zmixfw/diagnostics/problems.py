"""Take a fitted estimator back to the problems that it was trained on."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from zmixfw.data.opening import open_source
from zmixfw.engine import Member, Problem
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.training import continuation


def fitted_of(estimator: Any) -> Fitted:
    check_is_fitted(estimator)
    if not isinstance(fitted := getattr(estimator, "fitted_", None), Fitted):
        raise TypeError(f"This needs a MixtureClassifier or a Mixture, not a {type(estimator).__name__}.")
    return fitted


def problems_of(estimator: Any, X: Any, y: Any, sample_weight: Any) -> list[tuple[Problem, Member]]:
    """One for each mixture that the model averages."""
    fitted, source = (
        fitted_of(estimator),
        open_source(X, y if is_classifier(estimator) else None, sample_weight),
    )
    if y is None and is_classifier(estimator):
        raise ValueError("A classifier is examined with its labels. Pass y.")
    fitted.schema.columns.check(source.template)
    survey = fitted.schema.survey(source.rows(fitted.schema.batches))
    fitted.kernel.check_data(fitted.model.encoding.survey(survey), fitted.n_kernels)
    return [(continuation(fitted, member, survey), member) for member in fitted.members]
