"""The default imputer's mixture: the candidate that best fills cells hidden in held-out rows."""

from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.schema import Schema
from zmixfw.estimators.mixture import Mixture
from zmixfw.fitting.layouts import MAX_MATRIX_COLUMNS
from zmixfw.fitting.training import train
from zmixfw.kernels import FactorAnalyser, FullGaussian
from zmixfw.selection.classification import MIN_ROWS
from zmixfw.selection.folds import sample_rows
from zmixfw.selection.search import Folds
from zmixfw.survey import Survey

HIDDEN_SHARE = 0.15
FOLD_CELLS = 20_000  # a small table needs several folds, and several draws of hidden cells, to tell


def candidates(survey: Survey) -> list[Mixture]:
    """The simplest first. One Gaussian on the plain numbers regresses each column on the others."""
    if not (d := int((survey.n_levels == 0).sum())):
        return [Mixture("auto", max_kernels=12, criterion="aic", n_init=2, tol=1e-3)]
    if d > MAX_MATRIX_COLUMNS:
        families = (FactorAnalyser(n_factors=count) for count in (8, 24))
        return [Mixture(1, kernel=family, tol=1e-4 * d, preprocess=False) for family in families]
    single = [
        Mixture(1, kernel=FullGaussian(prior_strength=rows), tol=1e-3, preprocess=False) for rows in (1e-3, d)
    ]
    forms = ["EEE", "VEE", "VVV"]
    return [*single, Mixture("auto", max_kernels=12, kernel=forms, criterion="aic", n_init=2, tol=1e-3)]


def best_mixture(schema: Schema, survey: Survey, settings: dict[str, Any]) -> Mixture:
    """An unfitted mixture, with the `settings` that the user gave the imputer."""
    mixtures = [mixture.set_params(**settings) for mixture in candidates(survey)]
    if len(mixtures) == 1 or len(survey.X) < MIN_ROWS:
        return mixtures[-1]
    options = [mixture.options() for mixture in mixtures]
    tuning = sample_rows(survey, options[0].seed)
    folds = Folds.of(schema, survey, tuning._replace(folds=tuning.folds[: -(-FOLD_CELLS // survey.X.size)]))
    variances = survey.centred()[1]
    precisions = np.divide(survey.n_levels == 0, variances, out=np.zeros(len(variances)), where=variances > 0)
    errors = np.zeros(len(mixtures))
    for training, rows in zip(folds.surveys, folds.held_out, strict=True):
        rows = np.tile(rows, (-(-FOLD_CELLS // rows.size), 1))
        hidden = _hidden(rows, options[0].seed)
        for place, candidate in enumerate(options):
            filled = train(candidate, schema, training).predictor.impute(hidden, None)
            errors[place] += np.nansum((filled - rows) ** 2 * precisions)
    return mixtures[int(errors.argmin())]


def _hidden(rows: Array, seed: int) -> Array:
    return np.where(np.random.default_rng(seed).random(rows.shape) < HIDDEN_SHARE, np.nan, rows)
