"""The families of a clustering that is given none: covariance forms, under readings of the columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.encoding.detection import examine, is_sparse
from zmixfw.encoding.patterns import one_hot_groups, skewed_ranges, two_valued
from zmixfw.kernels import (
    FORMS,
    Categorical,
    DiagonalGaussian,
    FactorAnalyser,
    FullGaussian,
    Kernel,
    Pool,
    Product,
    SphericalGaussian,
    Transformed,
)
from zmixfw.survey import Survey

MAX_MATRIX_COLUMNS = 100
FEW_LEVELS = 12  # numbers with no more are tried as categories, and text with more is tried as noise
KNOTS = 65
NAMES_SHOWN = 5


class Family(NamedTuple):
    """A family, its name and its form's, and what a reader must know if it is chosen."""

    kernel: Kernel
    name: str
    form: str = ""
    note: str = ""

    @classmethod
    def of(cls, kernel: Kernel) -> "Family":
        return cls(kernel, kernel.in_words())


@attrs.frozen(eq=False)
class Layout:
    """One way to read a table's columns.

    Attributes:
        one_hot: Groups of 0/1 columns that are one categorical column.
        categories: By place, the levels of numeric columns that are categorical.
        tied: Text columns whose levels are as likely in every cluster.
        logs: By place, the knots of columns that are seen as logarithms.
        ranks: The same for unevenly spaced values that are seen as their ranks.
        censored: Whether a point mass at a column's end stands for any value beyond it.
        background: Whether one kernel is flat, for scattered rows.
    """

    survey: Survey
    one_hot: Sequence[list[int]] = ()
    categories: Mapping[int, Sequence[float]] = attrs.field(factory=dict)
    tied: Sequence[int] = ()
    logs: Mapping[int, Array] = attrs.field(factory=dict)
    ranks: Mapping[int, Array] = attrs.field(factory=dict)
    censored: bool = False
    background: bool = False

    @classmethod
    def for_given_count(cls, survey: Survey) -> "Layout":
        """Gaussians keep every numeric column, except one-hot ones, and in a table of nothing but flags."""
        layout = cls.first(survey)
        return attrs.evolve(layout, tied=(), categories={} if layout._n_measured else layout.categories)

    @classmethod
    def first(cls, survey: Survey) -> "Layout":
        """The reading that the search begins with, since it is the least likely to invent clusters."""
        groups, is_flag = one_hot_groups(survey), two_valued(survey) & (survey.n_levels == 0)
        is_flag[list(chain(*groups))] = False
        flags = {c: [survey.low[c], survey.high[c]] for c in np.flatnonzero(is_flag).tolist()}
        has_many_levels = survey.n_levels > FEW_LEVELS
        has_others = ((survey.low < survey.high) & ~has_many_levels).any()
        return cls(
            survey,
            groups,
            flags if len(is_flag) > 1 else {},
            np.flatnonzero(has_many_levels & has_others).tolist(),
        )

    def changes(self) -> Iterator[dict[str, Any]]:
        """Other readings, to be tried one after another on top of the best so far."""
        survey, columns = self.survey, examine(self.survey)
        by_size = sorted(self.tied, key=lambda column: survey.n_levels[column])
        for count in sorted({1, len(by_size)}) if by_size else ():
            yield {"tied": by_size[count:]}
        if self.categories:
            yield {"categories": {}}
        few = {
            c: column.levels
            for c, column in columns.items()
            if 2 < len(column.levels) <= FEW_LEVELS and (column.finding.values or column.finding.step == 1)
        }
        if few:
            yield {"categories": {**self.categories, **few}}
        if any(column.limits for column in columns.values()) and not is_sparse(columns):
            yield {"censored": True}
        ranges = skewed_ranges(survey).items()
        if values := {column: np.geomspace(low / 2, high * 2, KNOTS) for column, (low, high) in ranges}:
            yield {"logs": {column: np.array([knots, np.log(knots)]) for column, knots in values.items()}}
        if listed := {c: column.finding.values for c, column in columns.items() if column.finding.values[2:]}:
            yield {
                "ranks": {column: np.array([knots, range(len(knots))]) for column, knots in listed.items()}
            }

    @property
    def _measured(self) -> list[int]:
        others = {*chain(*self.one_hot), *self.categories}
        return [
            column for column in np.flatnonzero(self.survey.n_levels == 0).tolist() if column not in others
        ]

    @property
    def _n_measured(self) -> int:
        return int((self.survey.low < self.survey.high)[self._measured].sum())

    def families(self, like: Collection[str] | None = None) -> list[Family]:
        """One for each form, or just for the named ones if these columns can take any."""
        forms = self._forms()
        if self.background and isinstance(forms[0], Categorical):
            return []
        if like is not None:
            forms = [form for form in forms if form.in_words() in like] or forms[-1:]
        return list(map(self._family, forms))

    def _forms(self) -> list[Kernel]:
        if not self._n_measured and len(self._measured) < len(self.survey.names):
            return [Categorical()]
        if len(self._measured) > MAX_MATRIX_COLUMNS:
            return [SphericalGaussian(), DiagonalGaussian(), FactorAnalyser()]
        return [form() for name, form in FORMS.items() if self._n_measured > 1 or name in ("EEE", "VVV")]

    def _family(self, form: Kernel) -> Family:
        """The form on the measured columns, beside whatever the others need."""
        kernel, name, notes, measured = (
            form,
            "Categorical" if isinstance(form, Categorical) else form.in_words(),
            [],
            self._measured,
        )
        if self.background:
            kernel, name = Pool(parts=[("uniform", 1)], rest=kernel), f"{name} with a background"
        knots = {**self.logs, **self.ranks}
        knots = {place: knots[column] for place, column in enumerate(measured) if column in knots}
        if knots or self.censored:
            kernel = Transformed(family=kernel, knots=knots, censored=self.censored)
        for scale, columns in (("logs", self.logs.keys() - self.ranks.keys()), ("ranks", self.ranks.keys())):
            if mapped := sorted(columns & set(measured)):
                name += f" on {scale}"
                notes.append(f"taking {scale} of {self._named(mapped)}")
        if self.censored:
            name += ", censored"
        parts = [(Categorical(exclusive=True), group) for group in self.one_hot]
        if self.categories:
            levelled = sorted(self.categories)
            parts.append((Categorical(levels=[np.array(self.categories[c]) for c in levelled]), levelled))
            if graded := [column for column in levelled if len(self.categories[column]) > 2]:
                name += " and categories" * bool(self._n_measured)
                notes.append(f"taking {self._named(graded)} as categories")
        if self.tied:
            parts.append((Categorical(tied=True), sorted(self.tied)))
            name += f" without {len(self.tied)} text column{'s' * (len(self.tied) > 1)}"
            notes.append(f"ignoring {self._named(self.tied)}")
        if len(parts) == 1 and len(parts[0][1]) == len(self.survey.names):
            return Family(parts[0][0], name)
        kernel = Product(parts=parts, rest=kernel) if parts else kernel
        return Family(kernel, name, form.in_words(), "".join(f", {note}" for note in notes))

    def usual_kernel(self) -> Kernel:
        (form, *others) = self._forms()
        return self._family(FullGaussian() if others else form).kernel

    def _named(self, columns: Sequence[int]) -> str:
        names = [repr(self.survey.names[column]) for column in columns]
        more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
        return f"column{'s' * (len(names) > 1)} {', '.join(names[:NAMES_SHOWN])}{more}"
