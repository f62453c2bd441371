"""The classifier that tunes itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from zmixfw.arrays import Array, log, normalise
from zmixfw.data.schema import Schema
from zmixfw.data.source import Partition, Source
from zmixfw.estimators import setup
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.labelled import Labelled
from zmixfw.findings import Finding
from zmixfw.rows import Batch, MemoryRows
from zmixfw.tuning import blend
from zmixfw.tuning.candidates import default_candidates, describe
from zmixfw.tuning.folds import MAX_TUNING_ROWS, tuning_rows
from zmixfw.tuning.ranks import Ranks
from zmixfw.tuning.search import Folds, Trial, search


class MixtureClassifierCV(Labelled):
    """Cross-validates mixture classifiers, and averages the best, with calibrated probabilities.

    Each candidate is tried with 1, 3, 8, 24, 64 and 160 kernels a class, for as long as it improves and stays
    among the best. Data of more than 20,000 rows is tuned on a sample; the chosen models then learn from all.

    Args:
        candidates: A list of `MixtureClassifier`s, or of pairs ("raw" or "ranks", classifier), where "ranks"
            means normal scores of the numeric columns. One that sets `n_kernels` keeps it. Default: full,
            diagonal and Student-t kernels, at several shrinkages, on both scales, separate and adaptive.
        cv: A number of folds, a splitter, or pairs of row numbers. Default: 5 below 1500 rows, and else 3.
        class_prior, unlabeled, random_state, verbose: As in `MixtureClassifier`.
        n_jobs: Processes that try candidates, as in scikit-learn. Default: 1.

    Attributes:
        classes_: (K,), the sorted labels.
        cv_results_: A dict of lists, with an entry for each trial: "candidate", "scale",
            "n_kernels", "temperature", the held-out "brier" score and "error", and "weight" in the average.
        estimators_, scales_, temperatures_, weights_: The chosen models, the weightiest first.
        error_, brier_: The average's held-out figures. The same rows chose it, so they flatter it a little.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> MixtureClassifierCV(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
        True
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        candidates: Any = None,
        *,
        cv: Any = None,
        class_prior: Any = None,
        unlabeled: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.candidates = candidates
        self.cv = cv
        self.class_prior = class_prior
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _candidates(self, n_numeric: int) -> list[tuple[str, MixtureClassifier]]:
        if self.candidates is None:
            return default_candidates(n_numeric)
        listed = self.candidates if isinstance(self.candidates, list | tuple) and self.candidates else [None]
        pairs = [one if isinstance(one, list | tuple) else ("raw", one) for one in listed]
        if not all(
            len(p) == 2 and p[0] in ("raw", "ranks") and isinstance(p[1], MixtureClassifier) for p in pairs
        ):
            raise ValueError(
                "candidates must list MixtureClassifier instances, or pairs of 'raw' or 'ranks' and one; "
                f"got {self.candidates!r}."
            )
        return [(scale, clone(one).set_params(class_prior=None, verbose=0)) for scale, one in pairs]

    def _allows_missing(self) -> bool:
        return all(candidate._allows_missing() for _, candidate in self._candidates(1))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune and train, on the same input as `MixtureClassifier.fit`. If this raises, nothing changes.

        `groups` (n,) goes to the splitter. If `cv` is a number or None, each group stays within one fold.
        """
        with self._draft() as draft:
            draft._fit(draft._open(X, self._labels(y), sample_weight, reset=True), groups)
        return self

    def _fit(self, source: Source, groups: Any) -> None:
        self._schema = schema = Schema.discover(source, self.unlabeled)
        whole, seed = self._survey(source), int(check_random_state(self.random_state).randint(2**31))
        self.classes_, self.class_totals_ = schema.classes, whole.totals[:-1]
        self.class_prior_ = setup.class_prior(self.class_prior, schema.classes, whole.totals)
        candidates = self._candidates(int((whole.n_levels == 0).sum()))
        self.ranks_ = (
            Ranks.of(whole) if any(scale == "ranks" for scale, _ in candidates) else Ranks({}, whole.findings)
        )
        tuning = tuning_rows(source, schema, whole, self.cv, groups, seed)
        X = tuning.X
        scaled = {scale: self.ranks_(X) if scale == "ranks" else X for scale, _ in candidates}
        folds = Folds.of(schema, whole, scaled, tuning)
        progress = partial(tqdm, unit=" models", disable=not self.verbose)
        chosen = self._choose(folds, list(progress(search(folds, candidates, seed, self.n_jobs), "Trying")))
        surveys = {"raw": whole}
        if "ranks" in self.scales_:
            surveys["ranks"] = self._survey(source, partial(_ranked_batches, schema, self.ranks_))
        refits = [delayed(trial.estimator.fitted_copy)(schema, surveys[trial.scale]) for trial in chosen]
        n_jobs = (
            self.n_jobs
            if isinstance(whole.rows, MemoryRows) and schema.weighed.n_rows <= MAX_TUNING_ROWS
            else 1
        )
        fitted = Parallel(n_jobs, return_as="generator")(refits)
        self.estimators_ = list(progress(fitted, "Refitting", len(chosen)))

    def _choose(self, folds: Folds, trials: list[Trial]) -> list[Trial]:
        truth, weights, totals = folds.truth, folds.weights, self.class_totals_
        shares = blend.greedy_weights([trial.chances for trial in trials], truth, weights)
        average = np.tensordot(shares, [trial.chances for trial in trials], 1)
        self.temperature_ = blend.best_final_temperature(average, truth, weights, folds.shares, totals.sum())

        def error(chances: Array) -> float:
            return float(weights @ (chances.argmax(axis=1) != truth.argmax(axis=1)))

        self.error_, self.brier_ = error(average), blend.brier(average, truth, weights)
        self.cv_results_: dict[str, list[Any]] = {
            "candidate": [describe(trial.estimator) for trial in trials],
            **{
                name: [getattr(trial, name) for trial in trials]
                for name in ("scale", "n_kernels", "temperature", "brier")
            },
            "error": [error(trial.chances) for trial in trials],
            "weight": shares.tolist(),
        }
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        chosen, self.weights_ = [trials[i] for i in order], shares[order]
        self.scales_, self.temperatures_ = [t.scale for t in chosen], [t.temperature for t in chosen]
        return chosen

    def _class_posterior(self) -> Callable[[Array], Array]:
        check_is_fitted(self)
        posteriors = [estimator.class_log_posterior() for estimator in self.estimators_]
        members = list(zip(posteriors, self.scales_, self.temperatures_, self.weights_, strict=True))
        ranks, final, prior, n_rows = (
            self.ranks_,
            self.temperature_,
            self.class_prior_,
            self.class_totals_.sum(),
        )
        shares = self.class_totals_ / n_rows

        def posterior(X: Array) -> Array:
            scaled = {"raw": X, "ranks": ranks(X)}
            average = sum(
                weight * blend.tempered(own(scaled[scale]), t, shares) for own, scale, t, weight in members
            )
            chances = blend.finished(np.asarray(average), final, shares, n_rows)
            return normalise(chances * (prior / shares), 1, chances)

        return posterior

    def predict_log_proba(self, X: Any) -> Any:
        """log P(k | x), (n, K)."""
        posterior = self._class_posterior()
        return self._map(X, lambda rows: log(posterior(rows)))

    @property
    def findings_(self) -> dict[Any, Finding]:
        """By column name, the steps, spikes, sentinels and wild cells in the training rows."""
        check_is_fitted(self)
        return {self._schema.columns.names[c]: finding for c, finding in self.ranks_.findings.items()}

    def summary(self) -> str:
        """What was chosen and why: every trial, best first, with its held-out figures and its weight."""
        check_is_fitted(self)
        names = "weight", "brier", "error", "temperature", "n_kernels", "scale", "candidate"
        rows = sorted(
            zip(*(self.cv_results_[name] for name in names), strict=True), key=lambda row: (-row[0], row[1])
        )
        lines = ["{:6.2f}  {:6.4f}  {:6.2%}  {:11.2f}  {:7}  {:5}  {}".format(*row) for row in rows]
        heading = "weight   Brier   error  temperature  kernels  scale  candidate"
        total = f"Their average, on held-out rows: Brier {self.brier_:.4f}, error {self.error_:.2%}."
        return "\n".join([heading, *lines, total])

    def check_consistent(self) -> None:
        """Raise `ValueError` unless the fitted attributes fit together, as they may not in a damaged file."""
        for estimator in self.estimators_:
            estimator.check_consistent()
        if self._class_posterior()(self.estimators_[0]._training.low[None]).shape != (1, len(self.classes_)):
            raise ValueError("its shapes are inconsistent: the models have other classes than the average.")


def _ranked_batches(schema: Schema, ranks: Ranks, part: Partition) -> list[Batch]:
    return [attrs.evolve(batch, X=ranks(batch.X)) for batch in schema.batches(part)]
