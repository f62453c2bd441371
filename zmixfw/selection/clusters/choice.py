"""From a search to one clustering of all the rows, and the table that it was chosen from."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.schema import Schema
from zmixfw.fitting.fitted import Choice, Fitted
from zmixfw.fitting.training import Options, train
from zmixfw.init.ordering import numbered
from zmixfw.kernels import AnyGaussian, Kernel
from zmixfw.selection.clusters.calibration import typicality_knots
from zmixfw.selection.clusters.criteria import CRITERIA, NOISE
from zmixfw.selection.clusters.finalists import Finalists
from zmixfw.selection.clusters.layouts import Family, Layout
from zmixfw.selection.clusters.proposer import Proposer
from zmixfw.selection.clusters.scorer import Scorer, Trial
from zmixfw.selection.hypotheses import without_needless_wild_cells
from zmixfw.selection.search import search
from zmixfw.survey import Survey
from zmixfw.text import counted

MIN_MEAN_CLUSTER_ROWS = 3  # no count is tried that leaves fewer to a cluster on average
MAX_COPIED = 1 / 3  # of the weight. With more in copies of rows, the search counts each row once


class ClusteringSpace(NamedTuple):
    """What to choose among. With no `families`, the one in the options is searched, or all if it is open."""

    counts: Sequence[int]
    are_counts_listed: bool
    families: Sequence[Kernel]
    criterion: str

    def choose(self, options: Options, schema: Schema, survey: Survey) -> Fitted:
        evidence = _without_copies(survey)
        scorer = Scorer(options, schema, evidence, CRITERIA[self.criterion])
        proposer = self._proposer(scorer)
        listed_counts = proposer.counts if self.are_counts_listed else ()
        finalists = Finalists(proposer, listed_counts, proposer.families if self.families else ())
        trials = search(finalists.rounds(), scorer, options.report)
        if not trials:  # every count was refused, and training says why
            refused = options.replace(kernel=proposer.families[0].kernel, n_kernels=self.counts[0])
            return train(refused, schema, survey)

        best = _simplest_of_the_best(trials)
        trials = [best, *(trial for trial in trials if trial is not best)]
        family, n_kernels = best.family, best.n_kernels
        problem = scorer.problem(family, n_kernels)
        point = numbered(problem, problem.expect(best.point)).point
        start = scorer.start_for_all_rows(family, problem, point)
        final = options.replace(kernel=family.kernel, n_kernels=n_kernels, init=start, is_init_searched=True)
        fitted = train(final, schema, survey)
        if evidence is survey:
            trials[0] = scorer.trial_of(family, fitted)
            fitted = trials[0].fitted or fitted
        else:
            fitted = without_needless_wild_cells(fitted, survey, family.kernel)

        table = _table(trials)
        words = f"{counted(n_kernels, 'cluster')} of {family.description}"
        words += f"; best of {len(table['kernel'])} by {self.criterion}"
        if evidence is not survey:
            words += ", counting repeated rows as one"
        knots = typicality_knots(fitted, survey)
        choice = Choice(words, family.kernel, options.constraint, table, typicality_knots=knots)
        return attrs.evolve(fitted, choice=choice)

    def _proposer(self, scorer: Scorer) -> Proposer:
        survey, kernel, scheme = scorer.survey, scorer.options.kernel, scorer.options.constraint
        most = max(min(len(survey.X), survey.totals.sum() / MIN_MEAN_CLUSTER_ROWS), self.counts[0])
        counts = [count for count in self.counts if count <= most]
        if self.families or not isinstance(kernel, AnyGaussian):
            return Proposer(scorer, counts, list(map(Family.of, self.families or [kernel])), layout=None)
        if not scorer.options.preprocess:
            return Proposer(scorer, counts, Layout.plain(survey, kernel, scheme).families(), layout=None)
        layout = Layout.first(survey, kernel, scheme)
        return Proposer(scorer, counts, layout.families(), layout)


def _simplest_of_the_best(trials: list[Trial]) -> Trial:
    """Of the sound trials that are as good as the first within noise, the one with the fewest parameters."""
    close = [trial for trial in trials if trial.is_sound and trial.score < trials[0].score + NOISE]
    return min(close or trials[:1], key=lambda trial: trial.figures.n_parameters)


def _without_copies(survey: Survey) -> Survey:
    """Copies of a row are no evidence for more clusters. Where they abound, each row counts once at most."""
    weights = np.minimum(survey.weights / survey.copies, survey.counts)
    if weights.sum() > (1 - MAX_COPIED) * survey.weights.sum():
        return survey
    totals = survey.totals * weights.sum() / survey.totals.sum()
    return attrs.evolve(survey, weights=weights, totals=totals).sample()


def _table(trials: list[Trial]) -> dict[str, Array]:
    """The first trial, which won, and the sound ones that no smaller count of their family outdoes."""

    def is_beaten_by_fewer_clusters(trial: Trial) -> bool:
        return any(
            other.family is trial.family
            and other.n_kernels < trial.n_kernels
            and other.figures.log_likelihood > trial.figures.log_likelihood
            for other in trials
            if other.is_sound
        )

    shown = [
        trials[0],
        *(trial for trial in trials[1:] if trial.is_sound and not is_beaten_by_fewer_clusters(trial)),
    ]
    shown.sort(key=lambda trial: (trial.n_kernels, trial.figures.n_parameters))
    columns = {
        "kernel": [trial.family.name for trial in shown],
        "n_kernels": [trial.n_kernels for trial in shown],
        "log_likelihood": [trial.figures.log_likelihood for trial in shown],
        "n_parameters": [trial.figures.n_parameters for trial in shown],
        **{name: [criterion(trial.figures) for trial in shown] for name, criterion in CRITERIA.items()},
        "chosen": [trial is trials[0] for trial in shown],
        "converged": [bool(trial.fitted and trial.fitted.converged) for trial in shown],
    }
    return {name: np.array(values) for name, values in columns.items()}
