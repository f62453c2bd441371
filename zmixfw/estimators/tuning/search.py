"""Cross-validate candidates at growing sizes, dropping those that stop improving."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from zmixfw.arrays import Array
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.compute.threads import hold_blas
from zmixfw.data.schema import Schema
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.training import train
from zmixfw.estimators.tuning import blend
from zmixfw.estimators.tuning.candidates import has_fixed_size, sized
from zmixfw.estimators.tuning.folds import Part, TuningRows
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch

# Kernels a class, and how many of the candidates may go on to that size.
RUNGS = ((1, None), (3, None), (8, 4), (24, 3), (64, 2), (160, 2))
SLACK = 1.05  # a Brier score this much above the candidate's best is still worth one more size
MIN_KERNEL_ROWS = 2.5
MAX_KERNELS = 700
MAX_PARAMETERS = 200_000


class Trial(NamedTuple):
    """One candidate at one size, and how it did on rows that it had not seen."""

    scale: str
    estimator: MixtureClassifier
    n_kernels: int
    n_parameters: int
    temperature: float
    chances: Array
    brier: float


@attrs.frozen(eq=False)
class Folds:
    """For each scale, each fold's training survey and held-out rows. The other fields describe those rows."""

    schema: Schema
    folds: dict[str, list[tuple[Survey, Array]]]
    truth: Array
    weights: Array
    shares: Array
    n_distinct: int

    @classmethod
    def of(cls, schema: Schema, whole: Survey, scaled: dict[str, Array], tuning: TuningRows) -> "Folds":
        n_classes, labels = len(schema.classes), tuning.labels

        def survey(X: Array, part: Part) -> Survey:
            rows = MemoryRows(cut(X[part.rows], labels[part.rows], part.weights))
            found = sketch(rows, n_classes).looked_over(rows)
            # A sparse column may have no value in this fold, though it has in the data.
            found = attrs.evolve(found, low=np.nan_to_num(found.low), high=np.nan_to_num(found.high))
            return found.survey(rows, whole.names, whole.n_levels)

        folds = {
            scale: [(survey(X, own), X[test.rows]) for own, test in tuning.folds]
            for scale, X in scaled.items()
        }
        tested, weights = map(np.concatenate, zip(*(test for _, test in tuning.folds), strict=True))
        truth, shares = (
            (labels[tested, None] == np.arange(n_classes)) * 1.0,
            whole.totals[:-1] / whole.totals[:-1].sum(),
        )
        return cls(schema, folds, truth, weights / weights.sum(), shares, int((whole.labels >= 0).sum()))

    def error(self, chances: Array) -> float:
        return float(self.weights @ (chances.argmax(axis=1) != self.truth.argmax(axis=1)))

    def only(self, scale: str) -> "Folds":
        return attrs.evolve(self, folds={scale: self.folds[scale]})

    def trial(self, scale: str, estimator: MixtureClassifier) -> Trial:
        held_out = []
        with hold_blas():
            for survey, X in self.folds[scale]:
                fitted = train(estimator.options(), self.schema, survey)
                held_out.append(fitted.predictor.class_log_posterior(X))
        log_posterior = np.vstack(held_out)
        temperature = blend.best_temperature(log_posterior, self.truth, self.weights, self.shares)
        chances = blend.tempered(log_posterior, temperature, self.shares)
        score = round(blend.brier(chances, self.truth, self.weights), 9)
        return Trial(scale, estimator, fitted.n_kernels, fitted.n_parameters, temperature, chances, score)


def search(
    folds: Folds, candidates: list[tuple[str, MixtureClassifier]], seed: int, n_jobs: int | None
) -> Iterator[Trial]:
    alive, best = list(range(len(candidates))), np.full(len(candidates), np.inf)
    rng, unit_cost = np.random.default_rng(seed), np.zeros(len(candidates))
    for per_class, survivors in RUNGS:
        n_kernels = per_class * len(folds.shares)
        if per_class > 1 and n_kernels > min(folds.n_distinct / MIN_KERNEL_ROWS, MAX_KERNELS):
            return
        alive = [i for i in alive if unit_cost[i] * n_kernels <= MAX_PARAMETERS][:survivors]
        jobs = []
        for scale, candidate in (candidates[i] for i in alive):
            # Seeds differ, because an average gains most from models that err in different places.
            own_seed = int(rng.integers(2**31)) if candidate.random_state is None else candidate.random_state
            estimator = sized(candidate, per_class, folds.shares).set_params(random_state=own_seed)
            jobs.append(delayed(Folds.trial)(folds.only(scale), scale, estimator))
        scores = {}
        for i, trial in zip(alive, Parallel(n_jobs, return_as="generator")(jobs), strict=True):
            yield trial
            if trial.brier < SLACK * best[i] and not has_fixed_size(candidates[i][1]):
                scores[i] = trial.brier
            best[i], unit_cost[i] = min(best[i], trial.brier), trial.n_parameters / trial.n_kernels
        alive = sorted(scores, key=scores.__getitem__)
