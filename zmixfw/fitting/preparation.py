"""From a family and the survey of a table, to the encoded rows and the family that is trained on them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy.special import gammaln

from zmixfw.arrays import Array
from zmixfw.constraints import Constraint
from zmixfw.data.columns import Columns
from zmixfw.encoding import EncodedSurvey, Encoding, Finding
from zmixfw.encoding.detection import examine, find_ends, is_sparse
from zmixfw.encoding.maps import normal_scores
from zmixfw.encoding.patterns import one_hot_groups
from zmixfw.encoding.table import OneHot
from zmixfw.kernels import Contaminated, Kernel, Product, Spikes, Support
from zmixfw.kernels.base import Transform
from zmixfw.survey import Survey

PSEUDO_ROWS = 0.5  # at a point mass, which shrink each kernel's probability of it to the common one


class Prepared(NamedTuple):
    """An unbound family, and the survey of the rows that it sees."""

    kernel: Kernel
    survey: EncodedSurvey


class Hypotheses(NamedTuple):
    """Whether far cells may be wild, and whether heaps are point masses or intervals."""

    wild_cells: bool = True
    point_masses: bool = True


class Reading(NamedTuple):
    """Which columns (d,) may be encoded: as measurements and as categories, and how heaps are read."""

    is_measured: Array
    is_categorical: Array
    takes_gaps: bool
    point_masses: bool


def check_preprocess(preprocess: Any) -> None:
    if not isinstance(preprocess, bool | np.bool_) and not (
        isinstance(preprocess, str) and preprocess == "auto"
    ):
        raise ValueError(f"preprocess must be 'auto', True or False; got {preprocess!r}.")


def prepare(
    kernel: Kernel,
    constraint: Constraint,
    columns: Columns,
    survey: Survey,
    preprocess: Any,
    hypotheses: Hypotheses,
) -> Prepared:
    kernel = beside_covariates(kernel, constraint, survey)
    kernel, transforms = beside_text(kernel, columns).resolved(survey)
    supports = kernel.supports(len(survey.names))
    is_allowed = kernel.screens(survey) if preprocess == "auto" else np.full(len(supports), preprocess)
    is_real, is_seen = np.transpose(
        [(support == Support(), support.values == "seen") for support in supports]
    )
    reading = Reading(
        is_allowed & is_real, is_allowed & is_seen, kernel.tags.allows_missing, hypotheses.point_masses
    )
    key = (*(np.asarray(field).tobytes() for field in reading), *_keys(transforms))
    if key not in survey.memo:
        survey.memo[key] = _encoding(survey, reading, transforms)
    encoded = survey.memo[key].survey(survey)

    parts = [(kernel, list(range(len(supports))))]
    if places := list(encoded.encoding.spiked.values()):
        parts.append((_spikes(encoded), places))
    if hypotheses.wild_cells and reading.takes_gaps and not isinstance(kernel, Contaminated):
        if "wild" not in encoded.memo:
            is_fenced = np.append(reading.is_measured, np.zeros(len(places), dtype=bool))
            encoded.memo["wild"] = Contaminated(rest=None).fenced(encoded, is_fenced)
        fenced, has_background = encoded.memo["wild"], kernel.roles(kernel.tags.fewest_kernels).min() < 0
        if fenced.shares.any() and not (has_background and (fenced.reach() == fenced.ranges).all()):
            return Prepared(fenced.replace(parts=parts), encoded)
    return Prepared(Product(parts=parts, rest=None) if places else kernel, encoded)


def _keys(transforms: Mapping[int, Transform]) -> list[Any]:
    return [(c, np.asarray(knots, float).tobytes(), *others) for c, (knots, *others) in transforms.items()]


def beside_covariates(kernel: Kernel, constraint: Constraint, survey: Survey) -> Kernel:
    """The family with a gate, if the scheme makes the weights depend on some columns."""
    if (gating := constraint.gating(survey.names)) is None:
        return kernel
    if not isinstance(kernel, Product):
        is_conditional = any(support.values == "given" for support in kernel.supports(len(survey.names)))
        shown = [c for c, n_levels in enumerate(survey.n_levels) if n_levels <= 2 or c not in gating[1]]
        takes_text = is_conditional or kernel.tags.allows_categories
        kernel = Product(parts=[(kernel, shown)]) if takes_text else Product(rest=kernel)
    return kernel.beside(*gating, survey)


def beside_text(kernel: Kernel, columns: Columns) -> Kernel:
    """The family for the numeric columns, with categorical kernels for the others.

    A family that needs every column, as it has covariates or there are no numbers, gets booleans as numbers.
    """
    if not columns.levels or kernel.tags.allows_categories:
        return kernel
    has_covariates = any(support.values == "given" for support in kernel.supports(len(columns.names)))
    if not has_covariates and len(columns.levels) < len(columns.names):
        return Product(rest=kernel)
    for column, levels in columns.levels.items():
        if list(levels) != [False, True]:
            why = (
                "is conditional on its columns"
                if has_covariates
                else "would have no column, as none is numeric"
            )
            raise ValueError(
                f"Column {columns.names[column]!r} holds categories, which {kernel.in_words()} cannot take, "
                f"and that family {why}. Turn them into numbers, or give them a family in a Product."
            )
    return kernel


def _encoding(survey: Survey, reading: Reading, transforms: Mapping[int, Transform]) -> Encoding:
    found = examine(survey) if reading.is_measured.any() or reading.is_categorical.any() else {}
    measured = {column: examined for column, examined in found.items() if reading.is_measured[column]}
    findings, are_scales = {}, is_sparse(measured) or not reading.point_masses
    for column, examined in measured.items():
        is_censored = transforms.get(column, Transform()).censored
        finding = examined.with_heaps(
            examined.heaps if are_scales else examined.limits if is_censored else {}
        )
        findings[column] = finding if reading.takes_gaps else attrs.evolve(finding, spikes={})
    ends, is_attained = find_ends(survey, findings, found)
    ends = np.where(reading.is_measured, ends, [[-np.inf], [np.inf]])
    for column, examined in found.items():
        if reading.is_categorical[column] and examined.levels:
            findings[column] = Finding(
                is_discrete=True,
                is_categorical=True,
                values=examined.levels,
                tolerance=examined.finding.tolerance,
            )

    for column, (knots, to_scores, _) in transforms.items():
        finding = findings.get(column, Finding())
        if to_scores and not survey.n_levels[column]:
            knots = normal_scores(finding.substituted(survey.X[:, column]), survey.weights)
        if knots is not None:
            findings[column] = attrs.evolve(finding, knots=np.array(knots, dtype=float))
    groups = [
        OneHot(group, is_complete=not (survey.X[:, group].sum(axis=1) == 0).any())
        for group in one_hot_groups(survey)
        if reading.is_measured[group].all()
    ]
    findings = {column: finding for column, finding in sorted(findings.items()) if finding.has_effect}
    return Encoding(findings, ends, is_attained, groups, float(survey.totals.sum()))


def _spikes(survey: EncodedSurvey) -> Kernel:
    """In a clustering, a point mass at a column's end may define a cluster, so it is hardly shrunk."""
    pseudo_rows = []
    for column, place in survey.encoding.spiked.items():
        spikes = survey.encoding.findings[column].spikes
        shares = np.array([*spikes.values(), 1 - sum(spikes.values())])
        strength = PSEUDO_ROWS / shares.min()
        if len(survey.totals) > 2:
            strength = _likeliest_strength(survey, place, shares, most=strength)
        elif not any(survey.low[column] < value < survey.high[column] for value in spikes):
            strength = 1e-30
        pseudo_rows.append(strength * shares)
    return Spikes(prior_shares=np.hstack(pseudo_rows))


def _likeliest_strength(survey: Survey, place: int, shares: Array, most: float) -> float:
    """The strength of a Dirichlet prior under which the classes' counts of a column's codes are likeliest."""
    has_code = survey.X[:, [place]] == np.arange(len(shares))
    counts = np.array([survey.counts[rows] @ has_code[rows] for rows in survey.runs])
    strengths = most / 4.0 ** np.arange(4)
    priors = strengths[:, None, None] * shares
    by_code = gammaln(counts + priors) - gammaln(priors)
    by_class = gammaln(counts.sum(axis=1) + strengths[:, None]) - gammaln(strengths[:, None])
    return float(strengths[(by_code.sum(axis=(1, 2)) - by_class.sum(axis=1)).argmax()])
