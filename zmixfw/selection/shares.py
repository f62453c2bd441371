"""The classes' shares of the rows, where soft labels leave them open. Unlabelled rows have no say."""

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.fitting.fitted import Fitted
from zmixfw.survey import Survey

MAX_STEPS = 500


def first_shares(survey: Survey) -> Array:
    """(K,), as if the soft labels were probabilities."""
    return _em_step(survey, np.ones((len(survey.X), len(survey.totals) - 1)))


def likeliest_shares(fitted: Fitted, survey: Survey) -> Array:
    """(K,), by EM on the survey's rows, with the model's class densities held still."""
    densities = fitted.predictor.class_posterior(survey.X) / fitted.model.class_prior.clip(1e-300)
    shares = first_shares(survey)
    for _ in range(MAX_STEPS):
        previous, shares = shares, _em_step(survey, densities * shares + 1e-300)
        if abs(shares - previous).max() < 1e-7:
            break
    return shares


def _em_step(survey: Survey, joint: Array) -> Array:
    joint = joint * survey.soft
    counts = (survey.weights * (survey.labels >= 0) / joint.sum(axis=1)) @ joint
    counts += 1e-3  # or else a class could vanish for good
    return np.asarray(counts / counts.sum())


def with_shares(survey: Survey, shares: Array) -> Survey:
    """The survey whose labelled rows count for the classes in those shares."""
    return attrs.evolve(survey, totals=np.append(shares * survey.totals[:-1].sum(), survey.totals[-1]))
