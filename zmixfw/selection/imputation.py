"""The default imputer's search: the candidate that best fills cells hidden in held-out rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from zmixfw.data.schema import Schema
from zmixfw.selection.classes.folds import MIN_ROWS, split_sample
from zmixfw.selection.classes.scorer import Scorer
from zmixfw.selection.request import Request, select
from zmixfw.survey import Survey

HIDDEN_SHARE = 0.15
FOLD_CELLS = 20_000  # a small table needs several folds, and several draws of hidden cells, to tell


def best_imputer(candidates: Sequence[Request], schema: Schema, survey: Survey) -> int:
    """The place of the best candidate. Where rows are too few to tell, it is the last."""
    if len(candidates) == 1 or len(survey.X) < MIN_ROWS:
        return len(candidates) - 1
    split = split_sample(survey, candidates[0].seed)
    n_folds = -(-FOLD_CELLS // survey.X.size)
    folds = Scorer.of(schema, survey, split._replace(folds=split.folds[:n_folds]))
    return int(np.argmin(list(map(partial(_error, folds, survey, candidates[0].seed), candidates))))


def _error(folds: Scorer, whole: Survey, seed: int, candidate: Request) -> float:
    """The sum of the squared errors in hidden numeric cells, each over its column's variance."""
    variances = whole.centred()[1]
    is_scored = (whole.n_levels == 0) & (variances > 0)
    error = 0.0
    for survey, held_out in zip(folds.surveys, folds.held_out, strict=True):
        rows = np.tile(held_out, (-(-FOLD_CELLS // held_out.size), 1))
        is_hidden = np.random.default_rng(seed).random(rows.shape) < HIDDEN_SHARE
        fitted = select(candidate, folds.schema, survey)
        if fitted.choice:  # one search serves all the folds
            candidate = candidate.replace(kernel=fitted.choice.kernel, n_kernels=fitted.n_kernels)
        filled = fitted.predictor.impute(np.where(is_hidden, np.nan, rows), None)
        error += np.nansum((filled - rows)[:, is_scored] ** 2 / variances[is_scored])
    return error
