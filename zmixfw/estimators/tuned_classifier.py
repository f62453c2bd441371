"""The classifier that tunes itself."""

import math
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from zmixfw.compute.rows import MemoryRows
from zmixfw.compute.threads import hold_blas
from zmixfw.data.schema import Schema
from zmixfw.data.source import Source
from zmixfw.estimators.average import Tuned, Voter
from zmixfw.estimators.base import fitted_attribute
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.labelled import Labelled
from zmixfw.estimators.progress import progress_bar
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.seen import Seen
from zmixfw.fitting.tempering import log_likelihoods
from zmixfw.fitting.training import Options
from zmixfw.inspection.summary import Summary, summarise
from zmixfw.kernels import AnyGaussian, Transformed
from zmixfw.selection.classes import defaults
from zmixfw.selection.classes.calibration import VOTES, greedy_weights
from zmixfw.selection.classes.candidates import Candidate
from zmixfw.selection.classes.choice import refit
from zmixfw.selection.classes.folds import MAX_TUNING_ROWS, split_rows
from zmixfw.selection.classes.proposer import Effort, Proposer
from zmixfw.selection.classes.scorer import Scorer, Trial
from zmixfw.selection.classes.winner import best_density_model
from zmixfw.selection.hypotheses import without_needless_wild_cells
from zmixfw.selection.request import select, usual_family
from zmixfw.selection.search import search
from zmixfw.selection.shares import likeliest_shares, with_shares
from zmixfw.survey import Survey
from zmixfw.survey.sketch import SAMPLE_ROWS
from zmixfw.text import counted

EFFORT = Effort(survivors=(9, 4, 3, 2, 2), n_prolonged=1, n_refined=2, budget=1.5e8, max_iter=1000)


class MixtureClassifierCV(Labelled):
    """Cross-validates mixture classifiers, and averages the best, with calibrated probabilities.

    Each candidate is tried with 1, 3, 8, 24, 64 and 160 kernels a class, for as long as it improves and stays
    among the best. Data of more than 20,000 rows is tuned on a sample; the chosen models then learn from all.

    Args:
        candidates: A list of `MixtureClassifier`s, or of pairs ("raw" or "ranks", classifier), where "ranks"
            means normal scores of the numeric columns. One that sets `n_kernels` keeps it. Default: full,
            diagonal and Student-t kernels, at several shrinkages, on both scales, separate and adaptive,
            and log-spline classifiers.
        cv: A number of folds, a splitter, or pairs of row numbers. Default: 5 below 1500 rows, and else 3.
        class_prior, unlabeled, random_state, verbose, missing_values, preprocess: As in `MixtureClassifier`.
        n_jobs: Processes that try candidates, as in scikit-learn. Default: 1.

    Attributes:
        classes_: (K,), the sorted labels.
        cv_results_: A dict of lists, with an entry for each trial: "candidate", "scale",
            "n_kernels", "temperature", the held-out "log_loss", "brier" and "error", and the "weight".
        estimators_, scales_, temperatures_, weights_: The chosen models, the weightiest first.
        error_, brier_: The average's held-out figures. The same rows chose it, so they flatter it a little.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> MixtureClassifierCV(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
        True
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    fitted_: Tuned
    cv_results_ = fitted_attribute("trials", "Every trial's figures.")
    estimators_ = fitted_attribute(
        lambda tuned: [voter.estimator for voter in tuned.voters], "The chosen models."
    )
    scales_ = fitted_attribute(
        lambda tuned: [voter.scale for voter in tuned.voters], "Their columns' scales."
    )
    temperatures_ = fitted_attribute(
        lambda tuned: [voter.temperature for voter in tuned.voters], "Their temperatures."
    )
    weights_ = fitted_attribute(
        lambda tuned: np.array([voter.weight for voter in tuned.voters]), "Their weights."
    )
    error_ = fitted_attribute("error", "The average's error on held-out rows.")
    brier_ = fitted_attribute("brier", "The average's Brier score on held-out rows.")

    def __init__(
        self,
        candidates: Any = None,
        *,
        cv: Any = None,
        class_prior: Any = None,
        unlabeled: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int | str = 0,
        missing_values: Any = None,
        preprocess: bool | str = "auto",
    ) -> None:
        self.candidates = candidates
        self.cv = cv
        self.class_prior = class_prior
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.missing_values = missing_values
        self.preprocess = preprocess

    def _candidates(self, usual: Options, whole: Survey) -> list[Candidate]:
        if self.candidates is None:
            parts = defaults.usual_parts(whole, AnyGaussian(), thorough=True)
            return [defaults.short_em(usual, whole, kernel, scheme) for kernel, scheme in parts]
        listed = self.candidates if isinstance(self.candidates, list | tuple) and self.candidates else [None]
        given = [one if isinstance(one, list | tuple) else ("raw", one) for one in listed]
        if not all(
            len(p) == 2 and p[0] in ("raw", "ranks") and isinstance(p[1], MixtureClassifier) for p in given
        ):
            raise ValueError(
                "candidates must list MixtureClassifier instances, or pairs of 'raw' or 'ranks' and one; "
                f"got {self.candidates!r}."
            )
        candidates = []
        for scale, estimator in given:
            seed = usual.seed if estimator.random_state is None else estimator.random_state
            source = clone(estimator).set_params(class_prior=None, verbose=0, random_state=seed)
            if self.preprocess != "auto":
                source.set_params(preprocess=self.preprocess)
            if scale == "ranks":
                source.set_params(kernel=Transformed(family=source.kernel or "full"))
            options = source.options()
            options = options.replace(kernel=usual_family(options, whole))
            candidates.append(Candidate(options, uses_partition=False, source=source))
        return candidates

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, soft_labels: Any = None
    ) -> Self:
        """Tune and train, on the same input as `MixtureClassifier.fit`. If this raises, nothing changes.

        `groups` (n,) goes to the splitter. If `cv` is a number or None, each group stays within one fold.
        """
        with hold_blas():
            source = self._open_labelled(X, self._targets(y, soft_labels), sample_weight, afresh=True)
            self.fitted_ = self._tune(source, groups)
        self._warn_of_unused_marker()
        return self

    def _tune(self, source: Source, groups: Any) -> Tuned:
        schema = Schema.discover(source, self.unlabeled, None, self.missing_values)
        usual = MixtureClassifier(random_state=self.random_state, preprocess=self.preprocess).options()
        whole = schema.survey(source.rows(schema.batches))
        if whole.soft is not None:
            whole = with_shares(whole, likeliest_shares(select(usual, schema, whole), whole))
        class_prior = setup.class_prior(self.class_prior, schema.classes, whole.totals)
        candidates = self._candidates(usual, whole)
        penalised = defaults.discriminative(usual, whole, thorough=True) if self.candidates is None else []
        scorer = Scorer.of(schema, whole, split_rows(source, schema, whole, self.cv, groups, usual.seed))
        with progress_bar("Trying", self.verbose, unit=" models") as bar:
            rounds = Proposer(scorer, candidates, penalised, EFFORT, usual.seed).rounds()
            trials = search(rounds, scorer, bar.update, self.n_jobs)
        weights = greedy_weights([trial.row_losses for trial in trials], scorer.weights)
        average = np.tensordot(weights, [trial.probabilities for trial in trials], 1)
        return Tuned(
            schema=schema,
            seen=Seen.of(whole),
            voters=self._voters(trials, weights.tolist(), scorer, whole, usual.seed),
            temperature=scorer.calibrated(log_likelihoods(average, scorer.shares))[0],
            class_prior=class_prior,
            trials={**scorer.table(trials), "weight": weights.tolist()},
            error=scorer.error(average),
            brier=scorer.brier(average),
        )

    def _voters(
        self, trials: list[Trial], weights: list[float], scorer: Scorer, whole: Survey, seed: int
    ) -> list[Voter]:
        """Refit the trials that have votes, the weightiest first.

        Where starts matter, each vote gets one: an average gains from models that err in different places.
        """
        schema, voted = scorer.schema, np.flatnonzero(weights).tolist()
        density_model = None
        if any(trials[place].candidate.only_classifies for place in voted):
            density_model = _estimator(best_density_model(trials, scorer), schema, whole, seed, 0)
        refits = []
        for place in voted:
            trial, weight = trials[place], weights[place]
            n_starts = round(weight * VOTES) if trial.has_high_variance else 1
            if trial.candidate.only_classifies:  # many rows steady it, and make each start dear
                n_starts = math.ceil(n_starts * min(SAMPLE_ROWS / schema.weighed.n_rows, 1))
            arguments = trial, weight / n_starts, density_model, schema, whole, seed + VOTES * place
            refits += [delayed(_voter)(*arguments, copy) for copy in range(n_starts)]
        is_small = isinstance(whole.rows, MemoryRows) and schema.weighed.n_rows <= MAX_TUNING_ROWS
        voters = Parallel(self.n_jobs if is_small else 1)(progress_bar("Refitting", self.verbose, refits))
        return sorted(voters, key=lambda voter: -voter.weight)

    def _main_mixture(self) -> Fitted:
        return self.fitted_.voters[0].estimator.fitted_

    def summary(self, X: Any = None) -> Summary:
        """The weightiest model's summary, and then every trial with its held-out figures and its weight."""
        names = "weight", "brier", "error", "temperature", "n_kernels", "scale", "candidate"
        rows = sorted(
            zip(*(self.cv_results_[name] for name in names), strict=True), key=lambda row: (-row[0], row[1])
        )
        forms = ".2f", ".4f", ".2%", ".2f", "", "", ""
        table = [["weight", "Brier", "error", "temperature", "kernels", "scale", "candidate"]]
        table += [list(map(format, row, forms)) for row in rows]
        total = f"Their average, on held-out rows: Brier {self.brier_:.4f}, error {self.error_:.2%}."
        rows_given = None if X is None else self._rows(X)[1]
        first = summarise(self._main_mixture(), rows_given, self.fitted_.predictor.class_posterior)
        opening = f"An average of {counted(len(self.estimators_), 'model')}. This one weighs most:"
        return Summary(
            [opening, *first.blocks, "All the trials:", table, total], first.profile, first.reliance
        )


def _voter(
    trial: Trial, weight: float, density_model: Any, schema: Schema, whole: Survey, seed: int, copy: int
) -> Voter:
    """A trial that only classifies is joined to the `density_model`, an estimator that describes the rows."""
    if trial.candidate.only_classifies:
        refined = refit(trial, schema, whole, seed, copy).refined
        estimator = density_model.holding(attrs.evolve(density_model.fitted_, refined=refined))
    else:
        estimator = _estimator(trial, schema, whole, seed, copy)
    return Voter(estimator, trial.candidate.scale, trial.temperature, weight)


def _estimator(trial: Trial, schema: Schema, whole: Survey, seed: int, copy: int) -> Any:
    candidate, options = trial.candidate, trial.candidate.options
    parts = {"n_kernels": options.n_kernels, "kernel": options.kernel, "constraint": options.constraint}
    estimator = clone(candidate.source or MixtureClassifier(), safe=True).set_params(**parts)
    fitted = refit(trial, schema, whole, seed, copy)
    return estimator.holding(without_needless_wild_cells(fitted, whole, options.kernel))
