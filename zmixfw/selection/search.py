"""Try candidates on held-out rows at growing sizes, drop losers early, and train the best ones longer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from zmixfw.arrays import Array
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.compute.threads import hold_blas
from zmixfw.data.schema import Schema
from zmixfw.fitting import calibration
from zmixfw.fitting.fitted import Fitted
from zmixfw.init.kmeans import Partition
from zmixfw.selection.candidates import Candidate, Stage
from zmixfw.selection.folds import Part, TuningRows
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch
from zmixfw.trainers import Discriminative, Squarem

PER_CLASS = (1, 3, 8, 24, 64, 160)
SLACK = 1.03  # a score this much above that of the last size is still worth one more size
WORTHWHILE = 0.98  # what more training must bring a score down to
MIN_KERNEL_ROWS = 2.5
MAX_KERNELS = 700
FEW_ERRORS = 2.5
STIFFNESSES = (3, 0.3, 0.03)
REFINING_STEPS = 20
MAX_PARAMETERS = 200_000
GAPS_OVERHEAD = 3  # how much slower a pass is where cells are missing
KERNEL_OVERHEAD = 60  # a kernel's exponentials cost as much as this many parameters


class Effort(NamedTuple):
    """How many candidates may go on to each size, and how many are then trained longer, or refined.

    `budget` is the most parameters × rows for which that is done.
    """

    survivors: tuple[int, ...]
    prolonged: int
    refined: int
    budget: float


class Trial(NamedTuple):
    """One candidate at one size, and how it did on rows that it had not seen."""

    candidate: Candidate
    sizes: Array
    fits: list[Fitted]
    temperature: float
    chances: Array
    brier: float

    @property
    def is_chancy(self) -> bool:
        """Whether it has so many kernels that where they lie is a matter of its start."""
        return self.candidate.quick and self.fits[0].n_kernels >= 6 * len(self.sizes)


@attrs.frozen(eq=False)
class Folds:
    """Each fold's training survey and held-out rows. The other fields describe all those rows together."""

    schema: Schema
    surveys: list[Survey]
    held_out: list[Array]
    truth: Array
    weights: Array
    shares: Array
    n_distinct: int
    n_held_out: float

    @classmethod
    def of(cls, schema: Schema, whole: Survey, tuning: TuningRows) -> "Folds":
        X, labels, folds = tuning

        def survey(part: Part) -> Survey:
            rows = MemoryRows(cut(X[part.rows], labels[part.rows], part.weights))
            found = sketch(rows, len(schema.classes)).looked_over(rows)
            # A sparse column may have no value in this fold, though it has in the data.
            low, high = np.where(np.isnan(found.low), whole.low, [found.low, found.high])
            return schema.survey(rows, attrs.evolve(found, low=low, high=high))

        tested, weights = map(np.concatenate, zip(*(test for _, test in folds), strict=True))
        return cls(
            schema,
            [survey(train) for train, _ in folds],
            [X[test.rows] for _, test in folds],
            (labels[tested, None] == np.arange(len(schema.classes))) * 1.0,
            weights / weights.sum(),
            whole.totals[:-1] / whole.totals[:-1].sum(),
            int((whole.labels >= 0).sum()),
            max(weights.sum() / whole.copies, len(weights)),
        )

    def error(self, chances: Array) -> float:
        return float(self.weights @ (chances.argmax(axis=1) != self.truth.argmax(axis=1)))

    def trial(self, candidate: Candidate, sizes: Array, starts: Sequence[Array | None]) -> Trial:
        with hold_blas():
            pairs = zip(self.surveys, starts, strict=True)
            return self._judged(candidate, sizes, [candidate.train(self.schema, *pair) for pair in pairs])

    def prolonged(self, trial: Trial, stage: Stage) -> Trial:
        with hold_blas():
            pairs = zip(trial.fits, self.surveys, strict=True)
            fits = [stage.after(fitted, trial.candidate.options, survey) for fitted, survey in pairs]
            return self._judged(
                attrs.evolve(trial.candidate, stages=(*trial.candidate.stages, stage)), trial.sizes, fits
            )

    def _judged(self, candidate: Candidate, sizes: Array, fits: list[Fitted]) -> Trial:
        pairs = zip(fits, self.held_out, strict=True)
        evidence = np.vstack(
            [
                calibration.evidence(fit.predictor.class_posterior(X), fit.model.class_prior)
                for fit, X in pairs
            ]
        )
        temperature = calibration.best_temperature(
            evidence, self.shares, lambda own: calibration.brier(own, self.truth, self.weights)
        )
        chances = calibration.tempered(evidence, temperature, self.shares)
        return Trial(
            candidate,
            sizes,
            fits,
            temperature,
            chances,
            round(calibration.brier(chances, self.truth, self.weights), 9),
        )

    def calibrated(self, evidence: Array, n_rows: float) -> float:
        """The temperature with the least log loss. With hardly any errors to learn from, it is at least 1."""

        def loss(chances: Array) -> float:
            return calibration.log_loss(
                calibration.humbled(chances, self.shares, n_rows), self.truth, self.weights
            )

        errors = self.error(calibration.tempered(evidence, 1, self.shares)) * self.n_held_out
        return max(calibration.best_temperature(evidence, self.shares, loss), float(errors < FEW_ERRORS))

    def table(self, trials: list[Trial]) -> dict[str, list[object]]:
        return {
            "candidate": [str(trial.candidate) for trial in trials],
            "scale": [trial.candidate.scale for trial in trials],
            "n_kernels": [trial.fits[0].n_kernels for trial in trials],
            "temperature": [trial.temperature for trial in trials],
            "brier": [trial.brier for trial in trials],
            "error": [self.error(trial.chances) for trial in trials],
        }


def search(
    folds: Folds, candidates: list[Candidate], effort: Effort, seed: int, n_jobs: int | None = None
) -> Iterator[Trial]:
    parallel, best = Parallel(n_jobs, return_as="generator"), dict[int, Trial]()
    alive, starts = list(range(len(candidates))), dict[str, list[Partition]]()
    latest: dict[int, float] = {}
    for per_class, survivors in zip(PER_CLASS, effort.survivors, strict=True):
        sizes = np.maximum(
            (folds.shares * len(folds.shares) * per_class * (per_class > 1) + 1e-9).round(), 1
        ).astype(int)
        if per_class > 1:
            if sizes.sum() > min(folds.n_distinct / MIN_KERNEL_ROWS, MAX_KERNELS):
                break
            size_of = {i: best[i].fits[0].n_parameters / best[i].fits[0].n_kernels for i in alive}
            alive = [i for i in alive if size_of[i] * sizes.sum() <= MAX_PARAMETERS][:survivors]
        # Candidates on one scale share a partition, which grows from that of the last size.
        for scale, first in {
            candidates[i].scale: candidates[i] for i in alive if candidates[i].quick
        }.items():
            if scale not in starts:
                starts[scale] = [first.partition(folds.schema, survey, seed) for survey in folds.surveys]
            starts[scale] = [partition.grown(sizes) for partition in starts[scale]]
        jobs = (
            delayed(folds.trial)(
                own.sized(sizes),
                sizes,
                [start.kernels for start in starts[own.scale]] if own.quick else [None] * len(folds.surveys),
            )
            for own in (candidates[i] for i in alive)
        )
        scores, is_rising = {}, {}
        for i, trial in zip(alive, parallel(jobs), strict=True):
            yield trial
            if candidates[i].options.n_kernels is None:
                scores[i], is_rising[i] = trial.brier, trial.brier < SLACK * latest.get(i, np.inf)
            latest[i], best[i] = trial.brier, min(best.get(i, trial), trial, key=lambda own: own.brier)
        # A few kernels a class may do worse than one and than many, so the leader gets past that size.
        ranked = sorted(scores, key=scores.__getitem__)
        alive = [i for i in ranked if is_rising[i] or (i == ranked[0] and per_class == PER_CLASS[1])]
        if min(trial.brier for trial in best.values()) < 1e-4:
            return

    leaders = sorted(
        (own for own in best.values() if own.candidate.quick and not own.candidate.stages),
        key=lambda own: own.brier,
    )
    for more in parallel(
        delayed(_trained_longer)(folds, own, effort, place) for place, own in enumerate(leaders)
    ):
        yield from more


def refit(trial: Trial, schema: Schema, survey: Survey, seed: int, copy: int) -> Fitted:
    """Train a trial's candidate on all the rows. The first copies start where its folds' models are."""
    candidate = trial.candidate
    if not candidate.quick:
        return candidate.train(schema, survey, None)
    if copy < len(trial.fits) and trial.fits[copy].seen.totals[:-1].all():
        start = trial.fits[copy].model.likeliest_kernel(survey.X, survey.labels)
    else:
        start = candidate.partition(schema, survey, seed + copy).grown(trial.sizes).kernels
    fitted = candidate.train(schema, survey, start)
    # It stopped where held-out rows said that it should, so there is nothing to warn of.
    return attrs.evolve(fitted, members=[attrs.evolve(member, converged=True) for member in fitted.members])


def _trained_longer(folds: Folds, trial: Trial, effort: Effort, place: int) -> list[Trial]:
    """Go on for as long as that helps on held-out rows, if it is cheap."""
    size = trial.fits[0].n_parameters + KERNEL_OVERHEAD * trial.fits[0].n_kernels
    trials, cost = [], size * sum(len(survey.X) for survey in folds.surveys)
    has_spikes = bool(trial.fits[0].model.encoding.spiked)
    cost *= GAPS_OVERHEAD if has_spikes or folds.surveys[0].missing.any() else 1
    for steps in (4, 16) if place < effort.prolonged and cost < effort.budget / 2 else ():
        trials.append(folds.prolonged(trial, Stage(Squarem(), steps)))
        if trials[-1].brier > WORTHWHILE * trial.brier:
            break
        trial = trials[-1]
    best = trial.brier
    for stiffness in STIFFNESSES if place < effort.refined and cost < effort.budget else ():
        trials.append(
            folds.prolonged(
                trial, Stage(Discriminative(stiffness=stiffness, trainer=None), REFINING_STEPS, refines=True)
            )
        )
        if trials[-1].brier > best * (WORTHWHILE if stiffness < STIFFNESSES[0] else 1):
            break
        best = trials[-1].brier
    return trials
