"""Climb Σ log P(k | x), less the penalty, by Adam."""

import math
from typing import Any

import numpy as np

from zmixfw.engine import Problem
from zmixfw.model import MixtureModel
from zmixfw.trainers.sparse.batches import BATCH_ROWS, minibatches
from zmixfw.trainers.sparse.classifier import Classifier

RATE = 0.04
MOMENTUM = 0.9
MEMORY = 0.999  # of the squared gradients
STEPS_PER_ROOT_ROW = 18


def train_classifier(
    problem: Problem, first: MixtureModel, sparsity: float, n_steps: int | None
) -> MixtureModel:
    """A model with the family and the mask of `first`, whose class prior is whatever classifies best."""
    form, survey = problem.kernel.log_linear(), problem.survey
    assert form is not None
    rng = np.random.default_rng(problem.seed)
    n_rows = float(survey.totals[:-1].sum() / survey.copies)
    classifier = Classifier(form.splines, survey, first.z > 0, rng)
    n_batches = math.ceil(n_rows / BATCH_ROWS)
    n_steps = n_steps or max(round(STEPS_PER_ROOT_ROW * math.sqrt(n_rows)), 2 * n_batches)
    n_steps = min(n_steps, problem.max_iter * n_batches)

    optimisers = [_Adam(classifier.coefficients), _Adam(classifier.intercepts)]
    for step, batch in enumerate(minibatches(survey, form.splines, n_steps, rng)):
        coefficients, intercepts = classifier.gradients(batch)
        coefficients -= classifier.penalty_gradient(sparsity, n_rows)
        rate = RATE * min(1, 2 * (1 - step / n_steps))  # it falls to 0 over the second half
        for optimiser, gradient in zip(optimisers, (coefficients, intercepts), strict=True):
            optimiser.climb(gradient, rate)

    logits, joint = classifier.as_mixture()
    joint *= problem.class_prior / (survey.totals[:-1] / survey.totals[:-1].sum()).clip(1e-300)
    joint = np.maximum(joint, 1e-300) * (first.z > 0)
    params = {**first.params, **form.params(logits)}
    by_class = joint.sum(axis=0)
    return MixtureModel(problem.kernel, params, joint / by_class, by_class / by_class.sum(), first.z)


class _Adam:
    """Moves `values` in place (Kingma and Ba, 2015)."""

    def __init__(self, values: Any) -> None:
        self.values, self.n_steps = values, 0
        self.mean, self.square = np.zeros_like(values), np.zeros_like(values)

    def climb(self, gradient: Any, rate: float) -> None:
        """This overwrites `gradient`."""
        self.n_steps += 1
        self.mean *= MOMENTUM
        self.mean += gradient
        self.square *= MEMORY
        self.square += np.square(gradient, out=gradient)
        rate *= (1 - MOMENTUM) / (1 - MOMENTUM**self.n_steps)
        rate *= math.sqrt((1 - MEMORY**self.n_steps) / (1 - MEMORY))
        scales = np.sqrt(self.square, out=gradient)
        scales += 1e-7
        scales /= rate
        self.values += np.divide(self.mean, scales, out=scales)
