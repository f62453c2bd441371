"""Which of a search's trials the default classifier keeps."""

from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.fitting.tempering import log_likelihoods
from zmixfw.selection.classes.calibration import greedy_weights
from zmixfw.selection.classes.scorer import Scorer, Trial


class Winner(NamedTuple):
    """A trial that describes the rows, and maybe a log-spline `classifier` beside it.

    Attributes:
        classifier_share: Its weight in the class probabilities. `density_model` has the rest.
        temperature, probabilities: Those of the two together, on the held-out rows.
    """

    density_model: Trial
    classifier: Trial | None
    classifier_share: float
    temperature: float
    probabilities: Array

    @property
    def is_average(self) -> bool:
        return 0 < self.classifier_share < 1

    @property
    def voters(self) -> list[Trial]:
        """The trials that have a say in the class probabilities."""
        if self.classifier is None:
            return [self.density_model]
        return [self.classifier, self.density_model] if self.is_average else [self.classifier]


def winner_of(trials: list[Trial], scorer: Scorer) -> Winner:
    """The best trial, unless an average of the best of each kind is clearly better."""
    best = _simplest_of_the_best(trials, scorer)
    if classifiers := [trial for trial in trials if trial.candidate.only_classifies]:
        density_model = best_density_model(trials, scorer)
        classifier = min(classifiers, key=lambda trial: trial.loss)
        average = _average(density_model, classifier, scorer)
        row_losses = scorer.row_losses(average.probabilities)
        if average.is_average and scorer.is_clearly_better(row_losses, best.row_losses):
            return average
        if best.candidate.only_classifies:
            return Winner(density_model, best, 1.0, best.temperature, best.probabilities)
    return Winner(best, None, 0.0, best.temperature, best.probabilities)


def _average(density_model: Trial, classifier: Trial, scorer: Scorer) -> Winner:
    share, rest = greedy_weights([classifier.row_losses, density_model.row_losses], scorer.weights)
    average = share * classifier.probabilities + rest * density_model.probabilities
    temperature, probabilities = scorer.calibrated(log_likelihoods(average, scorer.shares))
    return Winner(density_model, classifier, float(share), temperature, probabilities)


def best_density_model(trials: list[Trial], scorer: Scorer) -> Trial:
    """The best of the trials that are fitted to the rows, and not to their classes alone."""
    generative = [trial for trial in trials if not trial.fits[0].refined]
    return _simplest_of_the_best(generative, scorer)


def _simplest_of_the_best(trials: list[Trial], scorer: Scorer) -> Trial:
    """Of the trials whose loss is within noise of the least, the one with the fewest parameters.

    Between equals in size, one model goes before two, and the user's units before normal scores.
    """
    best = min(trials, key=lambda trial: trial.loss)
    close = [trial for trial in trials if not scorer.is_clearly_better(best.row_losses, trial.row_losses)]
    return min(close, key=_complexity)


def _complexity(trial: Trial) -> tuple[float, bool, bool, float]:
    is_refined = trial.fits[0].refined is not None
    size = np.inf if trial.candidate.only_classifies else trial.n_parameters  # a penalty blurs the count
    return size, is_refined, trial.candidate.scale == "ranks", trial.loss
