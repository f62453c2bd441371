"""The families that a clustering tries if it is given none."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from zmixfw.kernels import (
    FORMS,
    Categorical,
    DiagonalGaussian,
    FactorAnalyser,
    Kernel,
    Product,
    SphericalGaussian,
    Transformed,
)
from zmixfw.survey import Survey
from zmixfw.survey.patterns import one_hot_groups, skewed_ranges, two_valued

MAX_MATRIX_COLUMNS = 100
MIN_ITEMS = 3  # fewer two-valued columns cannot define clusters by themselves
MANY_LEVELS = 20
LEVEL_ROWS = 10
KNOTS = 65
FORMS_FOR_LOGS = "VVI", "EEE", "VEE", "VVV"
NAMES_SHOWN = 5


class Family(NamedTuple):
    """A family, its name in the table, and what a reader must know if it is chosen.

    A spare one takes the parameters out of the user's units, so it competes only with fewer clusters.
    """

    kernel: Kernel
    name: str
    note: str = ""
    is_spare: bool = False

    @classmethod
    def of(cls, kernel: Kernel) -> "Family":
        return cls(kernel, kernel.in_words())


def default_families(survey: Survey) -> list[Family]:
    varies, groups = survey.low < survey.high, one_hot_groups(survey)
    # So many levels would cost each further cluster more parameters than it could repay.
    is_ignored = survey.n_levels > max(MANY_LEVELS, survey.totals.sum() / LEVEL_ROWS)
    is_ignored &= (varies & ~is_ignored).any()
    is_numeric = (survey.n_levels == 0) & ~np.isin(np.arange(len(varies)), [*chain(*groups)])
    is_item = is_numeric & two_valued(survey)
    is_item &= (is_item.sum() >= MIN_ITEMS) | (is_item == (is_numeric & varies)).all() & (len(is_item) > 1)
    is_measured = is_numeric & ~is_item

    parts = [(Categorical(exclusive=True), group) for group in groups]
    for family, columns in ((Categorical(tied=True), is_ignored), (Categorical(), is_item)):
        parts += [(family, np.flatnonzero(columns).tolist())] * bool(columns.any())
    note = f", ignoring {_named(survey, np.flatnonzero(is_ignored).tolist())}" * bool(is_ignored.any())
    if not (d := int((is_measured & varies).sum())) and (parts or survey.n_levels.any()):
        kernel = Product(parts=parts, rest=Categorical()) if groups or note else Categorical()
        return [Family(kernel, "Categorical", note)]
    return [
        own._replace(
            kernel=Product(parts=parts, rest=own.kernel) if parts else own.kernel, note=own.note + note
        )
        for own in _for_measurements(survey.select(np.flatnonzero(is_measured)), d)
    ]


def _for_measurements(survey: Survey, d: int) -> list[Family]:
    if len(survey.names) > MAX_MATRIX_COLUMNS:
        return [Family.of(own) for own in (SphericalGaussian(), DiagonalGaussian(), FactorAnalyser())]
    forms = {name: form() for name, form in FORMS.items() if d > 1 or name in ("EEE", "VVV")}
    values = {c: np.geomspace(low / 2, high * 2, KNOTS) for c, (low, high) in skewed_ranges(survey).items()}
    knots = {column: np.array([own, np.log(own)]) for column, own in values.items()}
    note = f" of {_named(survey, list(knots))}"
    on_logs = [
        Family(Transformed(family=forms[name], knots=knots), f"{name} on logs", note, is_spare=True)
        for name in FORMS_FOR_LOGS
        if knots and name in forms
    ]
    return [*on_logs, *map(Family.of, forms.values())]


def _named(survey: Survey, columns: list[int]) -> str:
    names = [repr(survey.names[column]) for column in columns]
    return (
        f"column{'s' * (len(names) > 1)} "
        + ", ".join(names[:NAMES_SHOWN])
        + f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    )
