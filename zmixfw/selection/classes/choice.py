"""The default classifier: one mixture, with whatever the user left open chosen by held-out rows."""

from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.constraints import FixedZ
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.fitted import Choice, Fitted
from zmixfw.fitting.setup import MAX_KERNELS
from zmixfw.fitting.training import Options, count_parameters, silence, train
from zmixfw.kernels import AnyGaussian
from zmixfw.model import MixtureModel
from zmixfw.selection.classes import defaults
from zmixfw.selection.classes.candidates import Candidate
from zmixfw.selection.classes.folds import MIN_ROWS, split_sample
from zmixfw.selection.classes.proposer import Effort, Proposer
from zmixfw.selection.classes.scorer import Scorer, Trial
from zmixfw.selection.request import usual_family
from zmixfw.selection.search import search
from zmixfw.survey import Survey
from zmixfw.text import counted

MANY_CLASSES = 100  # with more, only the first two candidates are tried
AVERAGED_STARTS = 3


class ClassifierSpace(NamedTuple):
    """What is open besides the size. The family is open if the options have `AnyGaussian`.

    Attributes:
        is_scheme_open, is_trainer_open: Whether the user named none.
        may_refine: Whether a second model may do the classifying. A stream could not keep that up to date.
    """

    is_scheme_open: bool
    is_trainer_open: bool
    may_refine: bool

    def choose(self, options: Options, schema: Schema, survey: Survey) -> Fitted:
        n_classes = len(schema.classes)
        if n_classes > MAX_KERNELS:
            raise ValueError(
                f"There are {n_classes:,} classes, and at most {MAX_KERNELS:,} get a kernel each. "
                "Check that y holds classes, or let them share a smaller n_kernels."
            )
        n_labelled = survey.counts @ (survey.labels >= 0)
        if np.count_nonzero(survey.totals[:-1]) < 2 or n_labelled < max(MIN_ROWS, 1.5 * n_classes):
            return _without_search(options, schema, survey)

        scorer = Scorer.of(schema, survey, split_sample(survey, options.seed))
        quiet = options.replace(journal=None, report=silence, class_prior=None)
        candidates = self._candidates(quiet, survey)
        is_all_open = self.is_scheme_open and self.is_trainer_open and _is_family_open(options)
        penalised = (
            defaults.discriminative(quiet, survey, thorough=False) if is_all_open and self.may_refine else []
        )
        if n_classes > MANY_CLASSES:
            candidates, penalised = candidates[:2], []
        effort = Effort(
            survivors=(9, 3, 2, 1, 1),
            n_prolonged=1,
            n_refined=int(self.may_refine),
            budget=5e7,
            max_iter=options.max_iter,
        )
        proposer = Proposer(scorer, candidates, penalised, effort, options.seed)
        trials = search(proposer.rounds(), scorer, options.report)
        best = simplest_of_the_best(trials, scorer)
        density_model = best_density_model(trials, scorer) if best.candidate.only_classifies else best

        is_averaged = density_model is best and best.has_high_variance and self.is_scheme_open
        n_starts = min(AVERAGED_STARTS, options.n_init) if is_averaged else 1
        final = density_model._replace(candidate=self._for_all_rows(density_model.candidate, options))
        fits = [refit(final, schema, survey, options.seed, copy) for copy in range(n_starts)]
        fitted = _averaged(fits, options) if n_starts > 1 else fits[0]
        words = _describe(final.candidate, fitted, n_starts)
        if density_model is not best:
            classifier = attrs.evolve(
                best.candidate, options=best.candidate.options.replace(class_prior=options.class_prior)
            )
            fitted = attrs.evolve(fitted, refined=classifier.train(schema, survey, None).refined)
            words = (
                f"{best.n_kernels} {best.candidate.options.kernel.describe()}, trained to tell the classes "
                f"apart; the rows are described by {words}"
            )
        choice = Choice(
            description=words,
            kernel=final.candidate.options.kernel,
            constraint=FixedZ(z=fitted.model.z) if n_starts > 1 else final.candidate.options.constraint,
            trials={**scorer.table(trials), "chosen": [trial is best for trial in trials]},
            temperature=best.temperature,
            error=scorer.error(best.probabilities),
        )
        return attrs.evolve(fitted, choice=choice)

    def _candidates(self, options: Options, survey: Survey) -> list[Candidate]:
        if isinstance(options.kernel, AnyGaussian) and _is_family_open(options):
            parts = defaults.usual_parts(survey, options.kernel, thorough=False)
        else:
            parts = defaults.parts_for(usual_family(options, survey), survey)
        if not self.is_scheme_open:
            parts = [(kernel, options.constraint) for kernel in dict.fromkeys(kernel for kernel, _ in parts)]
        if not self.is_trainer_open:
            return [defaults.short_run(options, kernel, scheme) for kernel, scheme in parts]
        return [defaults.short_em(options, survey, kernel, scheme) for kernel, scheme in parts]

    def _for_all_rows(self, candidate: Candidate, options: Options) -> Candidate:
        """It trains for as long as it did on the folds, but a trainer that the user named runs to its end."""
        final = candidate.options.replace(journal=options.journal, class_prior=options.class_prior)
        if not self.is_trainer_open:
            final = final.replace(max_iter=options.max_iter, tol=options.tol)
        if not candidate.uses_partition:
            final = final.replace(n_init=options.n_init)
        return attrs.evolve(candidate, options=final)


def _is_family_open(options: Options) -> bool:
    """The names of frozen parameters belong to one family."""
    return isinstance(options.kernel, AnyGaussian) and not options.frozen


def best_density_model(trials: list[Trial], scorer: Scorer) -> Trial:
    """The best of the trials that are fitted to the rows, and not to their classes alone."""
    return simplest_of_the_best([trial for trial in trials if not trial.fits[0].refined], scorer)


def simplest_of_the_best(trials: list[Trial], scorer: Scorer) -> Trial:
    """Of the trials whose loss is within noise of the least, the one with the fewest parameters.

    Between equals in size, one model goes before two, and the user's units before normal scores.
    """
    best = min(trials, key=lambda trial: trial.loss)
    one_row = 1 / scorer.n_held_out
    close = [trial for trial in trials if trial.loss - best.loss <= max(scorer.noise(trial, best), one_row)]
    return min(close, key=_complexity)


def _complexity(trial: Trial) -> tuple[int, bool, bool, float]:
    is_refined = trial.fits[0].refined is not None
    return trial.n_parameters, is_refined, trial.candidate.scale == "ranks", trial.loss


def refit(trial: Trial, schema: Schema, survey: Survey, seed: int, copy: int) -> Fitted:
    """Train a trial's candidate on all the rows. The first copies start where its folds' models are."""
    candidate = trial.candidate
    if candidate.only_classifies:
        candidate = attrs.evolve(candidate, options=candidate.options.replace(seed=seed + copy))
    if not candidate.uses_partition:
        start = None
    elif copy < len(trial.fits) and trial.fits[copy].seen.totals[:-1].all():
        start = trial.fits[copy].model.likeliest_kernel(survey.X, survey.labels)
    else:
        start = candidate.partition(schema, survey, seed + copy).grown(trial.sizes).kernels
    return candidate.train(schema, survey, start)


def _without_search(options: Options, schema: Schema, survey: Survey) -> Fitted:
    kernel = usual_family(options, survey)
    fitted = train(options.replace(kernel=kernel, n_kernels=len(schema.classes)), schema, survey)
    words = f"{kernel.describe()}, one for each class, as there are too few labelled rows or classes to compare models"
    return attrs.evolve(fitted, choice=Choice(words, kernel, options.constraint, trials={}))


def _averaged(fits: list[Fitted], options: Options) -> Fitted:
    """Several mixtures' mean density is one mixture too, and is steadier than any of them."""
    first = fits[0]

    def average(models: list[EncodedModel]) -> EncodedModel:
        return EncodedModel.of(MixtureModel.average(models), models[0].encoding)

    model = average([fit.model for fit in fits])
    members = [member for fit in fits for member in fit.members]
    counts_prior = options.class_prior is None
    return attrs.evolve(
        first,
        model=model,
        refined=first.refined and average([fit.refined or fit.model for fit in fits]),
        members=members,
        n_kernels=model.n_kernels,
        n_parameters=count_parameters(model, members, first.frozen, first.seen.totals, counts_prior),
        history=[run for fit in fits for run in fit.history],
        n_iter=sum(fit.n_iter for fit in fits),
    )


def _describe(candidate: Candidate, fitted: Fitted, n_starts: int) -> str:
    n_shared = np.count_nonzero((fitted.model.z > 0).sum(axis=1) > 1)
    words = f"{counted(fitted.n_kernels, 'kernel')} ({n_shared or 'none'} shared between classes)"
    words += f" of {candidate.options.kernel.describe()}"
    if n_starts > 1:
        words += f", pooled from {n_starts} starts"
    if fitted.refined:
        words += ", refined to tell the classes apart"
    return words
