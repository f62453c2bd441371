"""The candidates that a classifier tries, given what the user left open."""

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints import AdaptiveR, Constraint, FixedZ, Separate
from zmixfw.fitting.training import Options
from zmixfw.kernels import (
    AnyGaussian,
    Categorical,
    DiagonalGaussian,
    FactorAnalyser,
    FullGaussian,
    Kernel,
    LogSpline,
    Product,
    ScaledKernel,
    StudentT,
    Transformed,
)
from zmixfw.selection.classes.candidates import Candidate
from zmixfw.survey import Survey
from zmixfw.survey.sketch import SAMPLE_ROWS
from zmixfw.trainers import EM, Discriminative

MAX_FULL_COLUMNS = 200
MAX_SPLINE_COLUMNS = 2000
SPLINE_KERNELS = 4  # for each class, and as many again that are shared
MAX_SHARED = 24
SPARSITIES = (0.004, 0.02, 0.07, 0.25, 0.8)
SHORT_STEPS = 2  # from k-means, these classify as well as a converged fit, at a fraction of the cost

Parts = list[tuple[Kernel, Constraint]]


def usual_parts(survey: Survey, given: AnyGaussian, thorough: bool) -> Parts:
    """Families with their schemes, the most generally useful first. The `given` options overrule these.

    Priors grow with the columns, and with copies of rows, which would otherwise count as evidence.
    """
    d = _n_numeric(survey)

    def shrunk(family: type[ScaledKernel], strength: float, sphericity: float, **options: float) -> Kernel:
        kernel = family().replace(
            prior_strength=survey.copies * strength, prior_sphericity=sphericity, **options
        )
        return given.applied_to(kernel)

    diagonal = shrunk(DiagonalGaussian, 8, 0.7)
    if not d:
        priors = [(2, AdaptiveR()), (1, Separate()), (8, Separate())]
        return [(_beside_text(diagonal, survey, strength), scheme) for strength, scheme in priors]
    if d > MAX_FULL_COLUMNS:
        few = shrunk(FactorAnalyser, 10, 0.5, n_factors=3)
        many = shrunk(FactorAnalyser, 10, 0.5, n_factors=12)
        shared, separate = diagonal, [diagonal, many, Transformed(family=few)]
        further = [few, Transformed(family=diagonal), Transformed(family=many)]
    else:
        loose = shrunk(FullGaussian, 1 + d / 8, 0.05)
        robust = shrunk(StudentT, 2 + d / 2, 0.2, dof=4)
        pooled = shrunk(FullGaussian, 8 + 2 * d, 0.1, smallest_size=1)
        spherical = shrunk(FullGaussian, 30 + 8 * d, 0.8, smallest_size=1)
        shared = shrunk(FullGaussian, 2 + d / 2, 0.5)
        separate = [loose, pooled, diagonal, Transformed(family=robust), Transformed(family=spherical)]
        further = [robust, Transformed(family=loose), Transformed(family=diagonal)]
    if thorough:
        separate += further
    parts: Parts = [(shared, AdaptiveR()), *((kernel, Separate()) for kernel in separate)]
    return [(_beside_text(kernel, survey, 4), scheme) for kernel, scheme in parts]


def parts_for(kernel: Kernel, survey: Survey) -> Parts:
    """A named family with either scheme, and with a weak and a strong prior unless it has one."""
    if not isinstance(kernel, ScaledKernel) or kernel.prior_strength is not None:
        return [(kernel, AdaptiveR()), (kernel, Separate())]
    d = _n_numeric(survey) if kernel.has_matrix else 0
    weak = kernel.replace(prior_strength=survey.copies * (1 + d / 8))
    strong = kernel.replace(prior_strength=survey.copies * (8 + 2 * d))
    return [(weak, AdaptiveR()), (weak, Separate()), (strong, Separate())]


def short_em(options: Options, survey: Survey, kernel: Kernel, constraint: Constraint) -> Candidate:
    """A few steps of EM from k-means. Unlabelled rows, where they are most, need longer to shape kernels."""
    is_mostly_labelled = survey.totals[-1] < survey.totals[:-1].sum()
    options = options.replace(
        kernel=kernel,
        constraint=constraint,
        trainer=EM() if is_mostly_labelled else options.trainer,
        n_init=1,
        max_iter=min(options.max_iter, SHORT_STEPS if is_mostly_labelled else 10 * SHORT_STEPS),
        tol=options.tol if options.is_tol_given else 1e-4,
    )
    if isinstance(options.init, str) and options.init == "auto":
        return Candidate(options.replace(init="class-kmeans"))
    return Candidate(options, uses_partition=False)


def short_run(options: Options, kernel: Kernel, constraint: Constraint) -> Candidate:
    """A few steps of the user's trainer."""
    limits = {"n_init": 1, "max_iter": min(options.max_iter, SHORT_STEPS + 1), "tol": max(options.tol, 1e-2)}
    return Candidate(options.replace(kernel=kernel, constraint=constraint, **limits), uses_partition=False)


def discriminative(options: Options, survey: Survey, thorough: bool) -> list[Candidate]:
    """Log-spline classifiers, from the weakest penalty to the strongest. Half of their kernels are shared."""
    if len(survey.names) > MAX_SPLINE_COLUMNS:
        return []
    n_classes, n_rows = len(survey.totals) - 1, survey.totals[:-1].sum() / survey.copies
    growth = np.clip((n_rows / SAMPLE_ROWS) ** 0.25, 1, 4)
    n_shared = round(growth * min(SPLINE_KERNELS * n_classes * (2 if thorough else 1), MAX_SHARED))
    private = np.eye(n_classes, dtype=int).repeat(max(n_shared // n_classes, 1), axis=0)
    z = np.vstack([private, np.ones((n_shared, n_classes), dtype=int)])
    options = options.replace(
        kernel=Categorical() if survey.n_levels.all() else LogSpline(),
        constraint=FixedZ(z=z),
        n_kernels=len(z),
        init="rows",
        n_init=1,
        preprocess=False,  # the splines allow for heaps and far cells by themselves
    )
    trainers = [Discriminative(sparsity=sparsity, trainer=None) for sparsity in SPARSITIES]
    return [
        Candidate(options.replace(trainer=each), uses_partition=False, only_classifies=True)
        for each in trainers
    ]


def narrowed(candidate: Candidate, survey: Survey, is_kept: Array) -> Candidate:
    """A log-spline candidate in which only the columns that `is_kept` (d,) marks tell kernels apart."""
    parts: list[tuple[Kernel, list[int]]] = []
    for family, is_served in ((Categorical(), survey.n_levels > 0), (LogSpline(), survey.n_levels == 0)):
        for is_tied, is_in_group in ((True, ~is_kept), (False, is_kept)):
            if columns := np.flatnonzero(is_served & is_in_group).tolist():
                parts.append((family.replace(tied=is_tied), columns))
    options = candidate.options.replace(kernel=Product(parts=parts, rest=None))
    return attrs.evolve(candidate, options=options, n_columns=int(is_kept.sum()))


def _n_numeric(survey: Survey) -> int:
    return int(((survey.n_levels == 0) & (survey.low < survey.high)).sum())


def _beside_text(kernel: Kernel, survey: Survey, prior_strength: float) -> Kernel:
    categorical = Categorical(prior_strength=prior_strength, prior_shares="seen")
    text = np.flatnonzero(survey.n_levels).tolist()
    if len(text) == len(survey.names):
        return categorical
    return Product(parts=[(categorical, text)], rest=kernel) if text else kernel
