"""Calibrate a chosen clustering's typicality by rows that it was not fitted to.

A model may be narrower than new rows, if it has few rows for its parameters, or wider, if some columns are
functions of others. Its own draws can show neither.
"""

import numpy as np

from zmixfw.arrays import Array
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.training import continuation
from zmixfw.init.starts import point_from
from zmixfw.inspection.typicality import Reference, typical_part
from zmixfw.survey import Survey

FOLDS = 5
DRAWS = 4096
LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9])  # rarer rows may be the very outliers that are sought
PSEUDO_ROWS = 50  # from the model itself


def typicality_knots(fitted: Fitted, survey: Survey) -> Array | None:
    """(2, any): typicality by the model's draws, and the share of held-out rows that have less."""
    model, (member, *others) = fitted.model, fitted.members
    if others or len(survey.X) < PSEUDO_ROWS or survey.counts.max() > 0.1 * survey.counts.sum():
        return None
    try:
        reference = Reference.of(model, DRAWS)
    except NotImplementedError:
        return None
    problem = continuation(fitted, member, survey)
    resp = model.kernel_posterior(survey.X) * survey.weights[:, None]
    folds, scores = np.arange(len(survey.X)) % FOLDS, np.empty(len(survey.X))
    for fold in range(FOLDS):
        training = problem.survey.sample(folds != fold)
        point = point_from(problem.replace(survey=training), resp[folds != fold], member.state.point.r)
        refit = problem.replace(rows=training.rows, survey=training)
        for _ in range(2):
            point = refit.maximise(refit.expect(point))
        refitted = EncodedModel.of(model, model.encoding, params=point.params, weights=point.weights)
        scores[folds == fold] = typical_part(refitted).log_density(survey.X[folds == fold])
    is_ordinary = model.log_density(survey.X) < reference.model.log_density(survey.X) + np.log(2)
    found, weights = reference.shares_below(survey.X, scores)[is_ordinary], survey.weights[is_ordinary]
    knots = np.unique(np.quantile(found, LEVELS, weights=weights, method="inverted_cdf"))
    shares = ((found[:, None] < knots) + (found[:, None] == knots) / 2).T @ weights / weights.sum()
    trust = len(found) / (len(found) + PSEUDO_ROWS)
    return np.array([[0, *knots, 1], [0, *(trust * shares + (1 - trust) * knots), 1]])
