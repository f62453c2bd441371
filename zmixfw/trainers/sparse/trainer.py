"""The trainer: a first fit, and then a second model that only classifies."""

import math
from typing import Any

import attrs
import numpy as np

from zmixfw.engine import Fit, Point, Problem
from zmixfw.model import MixtureModel
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.trainers.base import Trainer
from zmixfw.trainers.sparse.batches import BATCH_ROWS, minibatches
from zmixfw.trainers.sparse.classifier import Classifier

RATE = 0.04
MOMENTUM = 0.9
MEMORY = 0.999  # of the squared gradients
STEPS_PER_ROOT_ROW = 18


class SparseDiscriminative(Trainer):
    """Fits, then trains all of a second model's parameters and weights to raise Σ log P(k | x), by Adam.

    The second model classifies, and the first does everything else. Both have the same family and mask.
    A kernel's log-density is that of its classes plus a deviation. A group lasso on each column's
    coefficients leaves most columns out of the deviations, and useless ones out altogether.

    It serves families that define `log_linear`: `log-spline`, `categorical`, and products of them.

    Args:
        sparsity: The group lasso's strength. It is multiplied by the root of the number of rows.
            Default: 0.07.
        n_steps: Steps on 256 rows each, within `max_iter` passes over the rows. Default: 18 times the root
            of the number of rows, and at least two passes.
        trainer: What makes the first fit, as a name or an instance. None keeps the start.
            Default: "squarem".

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> X = np.random.default_rng(0).normal(size=(2000, 5))
        >>> parts = {"kernel": "log-spline", "constraint": "separate", "trainer": SparseDiscriminative()}
        >>> fitted = MixtureClassifier(8, max_iter=200, random_state=0, **parts).fit(X, X[:, 0] * X[:, 1] > 0)
        >>> fitted.predict([[1, 1, 0, 0, 0], [1, -1, 0, 0, 0]])
        array([ True, False])
    """

    sparsity: float = 0.07
    n_steps: int | None = None
    trainer: Any = "squarem"

    def validate(self) -> None:
        check_number("sparsity", self.sparsity, 0)
        if self.n_steps is not None:
            check_number("n_steps", self.n_steps, 1, whole=True)
        if self.trainer is not None:
            resolve(Trainer, self.trainer)

    def check(self, problem: Problem) -> None:
        if problem.kernel.log_linear() is None:
            raise ValueError(
                f"SparseDiscriminative needs a family that defines log_linear, such as 'log-spline'; "
                f"got {problem.kernel.in_words()}."
            )
        if problem.frozen:
            raise ValueError("SparseDiscriminative moves all the parameters, so none can be frozen.")

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        self.check(problem)
        if self.trainer is None:
            first = Trainer().fit(problem.replace(max_iter=0), start)
        else:
            first = resolve(Trainer, self.trainer).fit(problem, start)
        if np.count_nonzero(problem.survey.totals[:-1]) < 2:
            return first
        return attrs.evolve(first, classifier=self._trained(problem, first.model(problem)))

    def _trained(self, problem: Problem, first: MixtureModel) -> MixtureModel:
        form, survey = problem.kernel.log_linear(), problem.survey
        assert form is not None
        rng = np.random.default_rng(problem.seed)
        n_rows = float(survey.totals[:-1].sum() / survey.copies)
        classifier = Classifier(form.splines, survey, first.z > 0, rng)
        n_batches = math.ceil(n_rows / BATCH_ROWS)
        n_steps = self.n_steps or max(round(STEPS_PER_ROOT_ROW * math.sqrt(n_rows)), 2 * n_batches)
        n_steps = min(n_steps, problem.max_iter * n_batches)

        optimisers = [_Adam(classifier.coefficients), _Adam(classifier.intercepts)]
        for step, batch in enumerate(minibatches(survey, form.splines, n_steps, rng)):
            coefficients, intercepts = classifier.gradients(batch)
            coefficients -= classifier.penalty_gradient(self.sparsity, n_rows)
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
