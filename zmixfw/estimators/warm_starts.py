"""Going on from the last fit, on rows that may have changed."""

from zmixfw.compute.rows import Batch
from zmixfw.fitting.fitted import Choice, Fitted
from zmixfw.fitting.preparation import beside_covariates, beside_text
from zmixfw.inspection.outliers import OutlierTest
from zmixfw.kernels import AnyGaussian
from zmixfw.model import MixtureModel
from zmixfw.selection.request import Request, usual_family
from zmixfw.survey import Survey

MOVED_SHARE = 0.01


def suits(last: Fitted, options: Request, survey: Survey) -> bool:
    """Whether to go on from the last fit. What other or far fewer rows settled may not hold."""
    has_grown = survey.totals.sum() >= 1.5 * last.seen.totals.sum()
    if not options.n_kernels and (has_grown or last.refined):  # only a search makes a refined model
        return False
    if not isinstance(options.kernel, AnyGaussian) or len(survey.totals) > 2:
        return True
    if last.model.encoding.has_new_level(survey.X):
        return False
    if last.choice and not options.n_kernels:
        return True
    family = beside_covariates(usual_family(options, survey), options.constraint, survey)
    family = beside_text(family, last.schema.columns).resolved(survey).kernel
    return family.supports(len(survey.names)) == last.model.supports


def continuing(last: Fitted, options: Request, survey: Survey, choice: Choice | None) -> Request:
    """Options that start from the last model, with the parts that its search chose."""
    parts = {"kernel": choice.kernel, "constraint": choice.constraint} if choice else {}
    return options.replace(init=_start(last, survey), n_kernels=options.n_kernels or last.n_kernels, **parts)


def _start(fitted: Fitted, survey: Survey) -> MixtureModel:
    """The last model. If the new rows have moved away from it, every class may use every kernel again.

    EM never revives a weight of 0, so a class could not otherwise reach a kernel that it now needs.
    """
    model = fitted.model
    fitted.predictor.checked(survey.X)
    is_outlier = OutlierTest.of(fitted).is_outlier(Batch(survey.X, survey.labels, None))
    if survey.weights @ is_outlier < MOVED_SHARE * survey.weights.sum():
        return model
    weights = 0.99 * model.weights + 0.01 / model.n_kernels
    return model.of(model, model.encoding, weights=weights, z=None)
