"""The families that a clustering tries if it is given none."""

from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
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
from zmixfw.survey.findings import blanked

MAX_MATRIX_COLUMNS = 100
MIN_ITEMS = 3  # fewer two-valued columns cannot define clusters by themselves
MANY_LEVELS = 20
LEVEL_ROWS = 10
SKEWED = 1.0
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
    is_numeric = (survey.n_levels == 0) & (survey.low < survey.high)
    is_at_an_end = np.equal(survey.X, survey.low) | np.equal(survey.X, survey.high) | np.isnan(survey.X)
    is_two_valued = (survey.low < survey.high) & is_at_an_end.all(axis=0)
    # These would cost too many parameters, or would make a cluster of each level.
    is_ignored = (survey.n_levels > max(MANY_LEVELS, survey.totals.sum() / LEVEL_ROWS)) | _one_hot(
        survey, is_two_valued
    )
    is_ignored &= (~is_ignored & (survey.low < survey.high)).any()
    is_numeric, is_item = is_numeric & ~is_ignored, is_numeric & is_two_valued & ~is_ignored
    is_item &= (is_item.sum() >= MIN_ITEMS) | (is_item == is_numeric).all() & (len(is_item) > 1)
    is_measured = is_numeric & ~is_item

    parts = [(Categorical(tied=True), np.flatnonzero(is_ignored).tolist())] if is_ignored.any() else []
    note = f", ignoring {_named(survey, is_ignored)}" * len(parts)
    if not is_measured.any() and (is_item.any() or survey.n_levels.any()):
        return [
            Family(
                Product(parts=parts, rest=Categorical()) if parts else Categorical(),
                Categorical().in_words(),
                note,
            )
        ]
    parts += [(Categorical(), np.flatnonzero(is_item).tolist())] if is_item.any() else []
    rest = np.flatnonzero((survey.n_levels == 0) & ~is_item & ~is_ignored)
    return [
        own._replace(
            kernel=Product(parts=parts, rest=own.kernel) if parts else own.kernel, note=own.note + note
        )
        for own in _for_measurements(survey.select(rest), int(is_measured.sum()))
    ]


def _for_measurements(survey: Survey, d: int) -> list[Family]:
    if len(survey.names) > MAX_MATRIX_COLUMNS:
        return [Family.of(own) for own in (SphericalGaussian(), DiagonalGaussian(), FactorAnalyser())]
    forms = {name: form() for name, form in FORMS.items() if d > 1 or name in ("EEE", "VVV")}
    knots = _logarithms(survey)
    note = f" of {_named(survey, np.isin(np.arange(len(survey.names)), list(knots)))}"
    on_logs = [
        Family(Transformed(family=forms[name], knots=knots), f"{name} on logs", note, is_spare=True)
        for name in FORMS_FOR_LOGS
        if knots and name in forms
    ]
    return [*on_logs, *map(Family.of, forms.values())]


def _logarithms(survey: Survey) -> dict[int, Array]:
    """Knots of the logarithm, for each positive column whose skew that would mostly remove."""
    knots = {}
    for column, cells in enumerate(blanked(survey.X, survey.findings).T):
        cells, weights = cells[~np.isnan(cells)], survey.weights[~np.isnan(cells)]
        if len(cells) and 0 < cells.min() < cells.max() / 3:
            skew = _skew(cells / cells.max(), weights)
            if skew > max(SKEWED, 1.5 * abs(_skew(np.log(cells), weights))):
                values = np.geomspace(cells.min() / 2, cells.max() * 2, 65)
                knots[column] = np.array([values, np.log(values)])
    return knots


def _skew(cells: Array, weights: Array) -> float:
    centred, shares = cells - np.average(cells, weights=weights), weights / weights.sum()
    return float(shares @ centred**3 / (shares @ centred**2) ** 1.5)


def _one_hot(survey: Survey, is_two_valued: Array) -> Array:
    """Runs of adjacent columns of which no row has two set, though by chance many rows would."""
    is_set, found, run = (
        np.equal(survey.X, survey.high),
        np.zeros(len(is_two_valued), dtype=bool),
        list[int](),
    )
    for column in range(len(found) + 1):
        is_flag = column < len(found) and is_two_valued[column]
        if not is_flag or is_set[is_set[:, column]][:, run].any():
            counts = is_set[:, run].sum(axis=0)
            found[run], run = (counts.sum() ** 2 - counts @ counts) / 2 > 8 * len(is_set), []
        run += [column] * bool(is_flag)
    return found


def _named(survey: Survey, columns: Array) -> str:
    names = [repr(survey.names[column]) for column in np.flatnonzero(columns).tolist()]
    return (
        f"column{'s' * (len(names) > 1)} "
        + ", ".join(names[:NAMES_SHOWN])
        + f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    )
