"""The default classifier: one mixture, with whatever the user left open chosen by held-out rows."""

from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.constraints import AdaptiveR, FixedZ, Separate
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel
from zmixfw.fitting import calibration
from zmixfw.fitting.fitted import Choice, Fitted
from zmixfw.fitting.setup import MAX_KERNELS
from zmixfw.fitting.training import Options, count_parameters, silence, train
from zmixfw.kernels import ScaledKernel
from zmixfw.model import MixtureModel
from zmixfw.selection.candidates import Candidate, default_parts, n_numeric, quick, refined
from zmixfw.selection.folds import sample_rows
from zmixfw.selection.search import Effort, Folds, refit, search
from zmixfw.survey import Survey

MIN_ROWS = 10  # fewer cannot be held out
MANY_CLASSES = 100
BUDGET = 5e7
COPIES = 3
HANDICAP = 1.03  # normal scores must clearly be better, as they take the parameters out of the user's units


class Open(NamedTuple):
    """What the user left open, besides the number of kernels."""

    kernel: bool
    constraint: bool
    training: bool
    refinement: bool


def train_chosen(left: Open, options: Options, schema: Schema, survey: Survey) -> Fitted:
    if (n_classes := len(schema.classes)) > MAX_KERNELS:
        raise ValueError(
            f"There are {n_classes:,} classes, and at most {MAX_KERNELS:,} get a kernel each. "
            "Check that y holds classes, or let them share a smaller n_kernels."
        )
    n_labelled = survey.counts @ (survey.labels >= 0)
    if np.count_nonzero(survey.totals[:-1]) < 2 or n_labelled < max(MIN_ROWS, 1.5 * n_classes):
        return train(options.replace(n_kernels=n_classes), schema, survey)
    folds = Folds.of(schema, survey, sample_rows(survey, options.seed))
    candidates = _candidates(left, options.replace(journal=None, report=silence, class_prior=None), survey)[
        : 2 if n_classes > MANY_CLASSES else None
    ]
    effort = Effort((9, 9, 3, 2, 1, 1), 1, int(left.refinement), BUDGET)
    trials = []
    for trial in search(folds, candidates, effort, options.seed):
        trials.append(trial)
        options.report()
    one_row = 1 / folds.n_held_out
    best = min(
        trials,
        key=lambda own: own.brier * HANDICAP + one_row if own.candidate.scale == "ranks" else own.brier,
    )

    chosen = best.candidate.options
    final = (
        chosen
        if left.training
        else options.replace(n_kernels=chosen.n_kernels, kernel=chosen.kernel, constraint=chosen.constraint)
    )
    winner = attrs.evolve(
        best.candidate, options=final.replace(journal=options.journal, class_prior=options.class_prior)
    )
    copies = COPIES if best.is_chancy and left.constraint else 1
    fits = [
        refit(best._replace(candidate=winner), schema, survey, options.seed, copy) for copy in range(copies)
    ]
    fitted = fits[0] if copies == 1 else _averaged(fits, options)
    evidence = calibration.evidence(best.chances, folds.shares) * best.temperature
    choice = Choice(
        f"{winner}" + f", averaged over {copies} starts" * (copies > 1),
        chosen.family(survey),
        chosen.constraint if copies == 1 else FixedZ(z=fitted.model.z),
        folds.table(trials),
        folds.calibrated(evidence, survey.totals[:-1].sum()),
        folds.error(best.chances),
    )
    return attrs.evolve(fitted, choice=choice)


def _averaged(fits: list[Fitted], options: Options) -> Fitted:
    """Several mixtures' mean density is one mixture too, and is steadier than any of them."""
    first = fits[0]

    def average(models: list[EncodedModel]) -> EncodedModel:
        return EncodedModel.of(MixtureModel.average(models), first.model.encoding)

    model = average([fit.model for fit in fits])
    members = [member for fit in fits for member in fit.members]
    return attrs.evolve(
        first,
        model=model,
        refined=first.refined and average([fit.refined or fit.model for fit in fits]),
        members=members,
        n_kernels=model.n_kernels,
        n_parameters=count_parameters(
            model, members, first.frozen, first.seen.totals, options.class_prior is None
        ),
        history=[run for fit in fits for run in fit.history],
        n_iter=sum(fit.n_iter for fit in fits),
    )


def _candidates(left: Open, options: Options, survey: Survey) -> list[Candidate]:
    kernel = options.family(survey)
    if left.kernel:
        pairs = default_parts(survey, thorough=False)
    elif isinstance(kernel, ScaledKernel) and kernel.prior_strength is None:
        d, rows = n_numeric(survey), survey.copies
        loose, pooled = (
            kernel.replace(prior_strength=rows * own)
            for own in ((1 + d / 8, 8 + 2 * d) if kernel.has_matrix else (1, 8))
        )
        pairs = [(loose, AdaptiveR()), (loose, Separate()), (pooled, Separate())]
    else:
        pairs = [(kernel, AdaptiveR()), (kernel, Separate())]
    if not left.constraint:
        pairs = [(own, options.constraint) for own in {id(own): own for own, _ in pairs}.values()]
    if left.training:
        candidates = [quick(options, survey, kernel=own, constraint=scheme) for own, scheme in pairs]
        is_free = left.kernel and left.constraint and left.refinement
        return candidates + (refined(options, survey) if is_free else [])
    brief = options.replace(n_init=1, max_iter=min(options.max_iter, 3), tol=max(options.tol, 1e-2))
    return [Candidate(brief.replace(kernel=own, constraint=scheme), quick=False) for own, scheme in pairs]
