"""The default classifier: whatever the user left open is chosen by held-out rows."""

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
from zmixfw.selection.classes.winner import Winner, winner_of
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
        trials = search(self._proposer(options, scorer, survey).rounds(), scorer, options.report)
        winner = winner_of(trials, scorer)
        fitted, words = self._refitted(winner, options, schema, survey)
        chosen = winner.density_model.candidate.options
        is_pooled = fitted.n_kernels > winner.density_model.n_kernels
        is_chosen = [any(trial is voter for voter in winner.voters) for trial in trials]
        choice = Choice(
            description=words,
            kernel=chosen.kernel,
            constraint=FixedZ(z=fitted.model.z) if is_pooled else chosen.constraint,
            trials={**scorer.table(trials), "chosen": is_chosen},
            temperature=winner.temperature,
            error=scorer.error(winner.probabilities),
        )
        return attrs.evolve(fitted, choice=choice)

    def _refitted(
        self, winner: Winner, options: Options, schema: Schema, survey: Survey
    ) -> tuple[Fitted, str]:
        """The winner on all the rows, and words for it."""
        # One start is enough for a model that only describes the rows.
        has_a_say = winner.classifier_share < 1
        fitted = self._on_all_rows(winner.density_model, options, schema, survey, may_average=has_a_say)
        words = _describe(winner.density_model, fitted)
        if winner.classifier is None:
            return fitted, words
        options = options.replace(journal=None)
        classifier = self._on_all_rows(winner.classifier, options, schema, survey, may_average=True)
        fitted = attrs.evolve(fitted, refined=classifier.refined, refined_share=winner.classifier_share)
        words = f"{_describe(winner.classifier, classifier)}; the rows are described by {words}"
        if winner.is_average:
            temperatures = winner.classifier.temperature, winner.density_model.temperature
            fitted = attrs.evolve(fitted, temperatures=temperatures)
            words += f", with {1 - winner.classifier_share:.0%} of the say in the classes"
        return fitted, words

    def _proposer(self, options: Options, scorer: Scorer, survey: Survey) -> Proposer:
        options = options.replace(journal=None, report=silence, class_prior=None)
        candidates, penalised = self._candidates(options, survey), []
        candidates = [each for each in candidates if each.options.suits(scorer.schema, survey)] or candidates
        if len(scorer.shares) > MANY_CLASSES:
            candidates = candidates[:2]
        elif self.is_scheme_open and self.is_trainer_open and self.may_refine and _is_family_open(options):
            penalised = defaults.discriminative(options, survey, thorough=False)
        effort = Effort(
            survivors=(9, 3, 2, 1, 1),
            n_prolonged=1,
            n_refined=int(self.may_refine and not options.constraint.gating(survey.names)),
            budget=5e7,
            max_iter=options.max_iter,
        )
        return Proposer(scorer, candidates, penalised, effort, options.seed)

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

    def _on_all_rows(
        self, trial: Trial, options: Options, schema: Schema, survey: Survey, may_average: bool
    ) -> Fitted:
        """It trains for as long as it did on the folds, but a trainer that the user named runs to its end."""
        candidate = trial.candidate
        final = candidate.options.replace(journal=options.journal, class_prior=options.class_prior)
        if not self.is_trainer_open:
            final = final.replace(max_iter=options.max_iter, tol=options.tol)
        if not candidate.uses_partition and not candidate.only_classifies:
            final = final.replace(n_init=options.n_init)
        trial = trial._replace(candidate=attrs.evolve(candidate, options=final))
        if may_average and self.is_scheme_open and candidate.uses_partition and trial.has_high_variance:
            copies = range(min(AVERAGED_STARTS, options.n_init))
            return _averaged([refit(trial, schema, survey, options.seed, copy) for copy in copies], options)
        return refit(trial, schema, survey, options.seed, 0)


def _is_family_open(options: Options) -> bool:
    """The names of frozen parameters belong to one family."""
    return isinstance(options.kernel, AnyGaussian) and not options.frozen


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
    words = f"{kernel.describe()}, one for each class; labelled rows or classes are too few for a search"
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


def _describe(trial: Trial, fitted: Fitted) -> str:
    candidate, model = trial.candidate, fitted.model
    n_shared = np.count_nonzero((model.z > 0).sum(axis=1) > 1)
    words = f"{counted(fitted.n_kernels, 'kernel')} ({n_shared or 'none'} shared between classes)"
    words += f": {'log-splines' if candidate.only_classifies else candidate.options.kernel.describe()}"
    if candidate.n_columns:
        words += f" on the {counted(candidate.n_columns, 'column')} of most use"
    if fitted.n_kernels > trial.n_kernels and candidate.uses_partition:
        words += f", pooled from {len(fitted.members)} starts"
    if fitted.refined:
        words += f", {'trained' if candidate.only_classifies else 'refined'} to tell the classes apart"
    return words
