"""The families of a clustering that is given none: covariance forms, under layouts of the columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints import Constraint
from zmixfw.encoding.detection import examine, is_sparse
from zmixfw.encoding.patterns import one_hot_groups, skewed_ranges, two_valued
from zmixfw.kernels import (
    FORMS,
    AnyGaussian,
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
from zmixfw.text import counted

MAX_MATRIX_COLUMNS = 100
FEW_LEVELS = 12  # numbers with no more are tried as categories, and text with more is tried as noise
LOG_KNOTS = 65
NAMES_SHOWN = 5

Change: TypeAlias = dict[str, Any]  # new values for some of a layout's fields


@attrs.frozen(eq=False)
class Family:
    """A family, with its `name` for a table, its `description` for a reader, and its Gaussians' `form`."""

    kernel: Kernel
    name: str
    description: str
    form: type[Kernel]

    @classmethod
    def of(cls, kernel: Kernel) -> "Family":
        return cls(kernel, kernel.in_words(), kernel.describe(), type(kernel))


@attrs.frozen(eq=False)
class Layout:
    """How each column of a table is modelled. A numeric column is Gaussian, unless a field says otherwise.

    Attributes:
        gaussian: The options that the user gave for all the forms.
        covariates: The columns that set the weights, and are not modelled.
        one_hot: Groups of 0/1 columns that are one categorical column.
        categories: By column, the levels of numeric columns that are categorical.
        ignored: Text columns whose levels are as likely in every cluster.
        logs: By column, the knots of those that are seen as logarithms.
        ranks: The same for unevenly spaced values that are seen as their ranks.
        censored: Whether a point mass at a column's end stands for any value beyond it.
        background: Whether one kernel is flat, for scattered rows.
    """

    survey: Survey
    gaussian: AnyGaussian
    covariates: Sequence[int] = ()
    one_hot: Sequence[list[int]] = ()
    categories: Mapping[int, Sequence[float]] = attrs.field(factory=dict)
    ignored: Sequence[int] = ()
    logs: Mapping[int, Array] = attrs.field(factory=dict)
    ranks: Mapping[int, Array] = attrs.field(factory=dict)
    censored: bool = False
    background: bool = False

    @classmethod
    def plain(cls, survey: Survey, gaussian: AnyGaussian, constraint: Constraint) -> "Layout":
        """Every numeric column is Gaussian."""
        gating = constraint.gating(survey.names)
        return cls(survey, gaussian, gating[1] if gating else ())

    @classmethod
    def first(cls, survey: Survey, gaussian: AnyGaussian, constraint: Constraint) -> "Layout":
        """The layout that the search begins with, since it is the least likely to invent clusters."""
        plain = cls.plain(survey, gaussian, constraint)
        is_modelled = ~np.isin(np.arange(len(survey.names)), plain.covariates)
        groups = [group for group in one_hot_groups(survey) if is_modelled[group].all()]
        is_flag = two_valued(survey) & (survey.n_levels == 0) & is_modelled
        is_flag[list(chain(*groups))] = False
        flags = {c: [survey.low[c], survey.high[c]] for c in np.flatnonzero(is_flag).tolist()}
        has_many_levels = (survey.n_levels > FEW_LEVELS) & is_modelled
        has_other_columns = ((survey.low < survey.high) & ~has_many_levels & is_modelled).any()
        return attrs.evolve(
            plain,
            one_hot=groups,
            categories=flags if len(survey.names) > 1 else {},
            ignored=np.flatnonzero(has_many_levels & has_other_columns).tolist(),
        )

    @classmethod
    def for_given_count(cls, survey: Survey, gaussian: AnyGaussian, constraint: Constraint) -> "Layout":
        """Gaussians keep every numeric column, except one-hot ones, and in a table of nothing but flags."""
        layout = cls.first(survey, gaussian, constraint)
        return attrs.evolve(layout, ignored=(), categories={} if layout._n_measured else layout.categories)

    def changes(self) -> Iterator[Change]:
        """The changes that are worth a try. Of two that set one field, the later counts."""
        survey = self.survey
        columns = {place: column for place, column in examine(survey).items() if place not in self.covariates}
        by_size = sorted(self.ignored, key=lambda column: survey.n_levels[column])
        if by_size[1:]:
            yield {"ignored": by_size[1:]}
        if by_size:
            yield {"ignored": []}
        if self.categories:
            yield {"categories": {}}
        few_valued = {
            place: column.levels
            for place, column in columns.items()
            if 2 < len(column.levels) <= FEW_LEVELS and (column.finding.values or column.finding.step == 1)
        }
        if few_valued:
            yield {"categories": {**self.categories, **few_valued}}
        if any(column.limits for column in columns.values()) and not is_sparse(columns):
            yield {"censored": True}
        if logs := log_knots(survey):
            yield {"logs": logs}
        uneven = {place: column.finding.values for place, column in columns.items()}
        if ranks := {place: _rank_knots(values) for place, values in uneven.items() if len(values) > 2}:
            yield {"ranks": ranks}

    def changed(self, changes: Sequence[Change]) -> "Layout":
        return attrs.evolve(self, **{name: value for change in changes for name, value in change.items()})

    def families(self) -> list[Family]:
        """One for each form that these columns can take, from the fewest parameters to the most."""
        forms = self._forms()
        if self.background and isinstance(forms[0], Categorical):
            return []
        return list(map(self._family, forms))

    def usual_kernel(self) -> Kernel:
        """The family with full Gaussians."""
        forms = self._forms()
        return self._family(self.gaussian.applied_to(FullGaussian()) if forms[1:] else forms[0]).kernel

    @property
    def _measured(self) -> list[int]:
        """The columns that the Gaussians get."""
        others = {*chain(*self.one_hot), *self.categories, *self.covariates}
        numeric = np.flatnonzero(self.survey.n_levels == 0).tolist()
        return [column for column in numeric if column not in others]

    @property
    def _n_measured(self) -> int:
        """How many of those vary."""
        return int((self.survey.low < self.survey.high)[self._measured].sum())

    def _forms(self) -> list[Kernel]:
        forms: list[type[Kernel]]
        if not self._n_measured and len(self._measured) < len(self.survey.names):
            forms = [Categorical]
        elif len(self._measured) > MAX_MATRIX_COLUMNS:
            forms = [SphericalGaussian, DiagonalGaussian, FactorAnalyser]
        elif self._n_measured > 1:
            forms = [*FORMS.values()]
        else:  # in one column, the variances are either equal or not
            forms = [FORMS["EEE"], FORMS["VVV"]]
        return [self.gaussian.applied_to(form()) for form in forms]

    def _family(self, form: Kernel) -> Family:
        name, description = type(form).__name__, form.describe()
        for in_name, in_description in self._remarks():
            name += in_name
            description += in_description
        return Family(self._kernel(form), name, description, type(form))

    def _kernel(self, form: Kernel) -> Kernel:
        """The form on the measured columns, beside whatever the others need."""
        kernel = Pool(parts=[("uniform", 1)], rest=form) if self.background else form
        maps = {**self.logs, **self.ranks}
        knots = {place: maps[column] for place, column in enumerate(self._measured) if column in maps}
        if knots or self.censored:
            kernel = Transformed(family=kernel, knots=knots, censored=self.censored)
        categorical = form if isinstance(form, Categorical) else Categorical()
        parts = [(categorical.replace(exclusive=True), group) for group in self.one_hot]
        if columns := sorted(self.categories):
            levels = [np.array(self.categories[column]) for column in columns]
            parts.append((categorical.replace(levels=levels), columns))
        if self.ignored:
            parts.append((Categorical(tied=True), sorted(self.ignored)))
        if len(parts) == 1 and len(parts[0][1]) == len(self.survey.names):
            return parts[0][0]
        return Product(parts=parts, rest=kernel) if parts else kernel

    def _remarks(self) -> Iterator[tuple[str, str]]:
        """What to add to a form's name, and to its description."""
        if self.background:
            yield " with a background", ", of which cluster 0 is a flat background"
        if logged := [column for column in self._measured if column in self.logs.keys() - self.ranks.keys()]:
            yield " on logs", f", taking logs of {self._named(logged)}"
        if ranked := [column for column in self._measured if column in self.ranks]:
            yield " and ranks" if logged else " on ranks", f", taking ranks of {self._named(ranked)}"
        if self.censored and self._n_measured:
            yield ", censored", ", taking heaps at the columns' ends as censored"
        if graded := sorted(column for column, levels in self.categories.items() if len(levels) > 2):
            yield (
                " and categories" if self._n_measured else "",
                f", taking {self._named(graded)} as categories",
            )
        if self.ignored:
            yield (
                f" without {counted(len(self.ignored), 'text column')}",
                f", ignoring {self._named(self.ignored)}",
            )

    def _named(self, columns: Sequence[int]) -> str:
        names = [repr(self.survey.names[column]) for column in columns]
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        return f"{'columns' if names[1:] else 'column'} {', '.join(names[:NAMES_SHOWN])}{more}"


def log_knots(survey: Survey) -> dict[int, Array]:
    """By place, knots that take the logarithm of each skewed column."""
    ranges = skewed_ranges(survey).items()
    grids = {place: np.geomspace(low / 2, high * 2, LOG_KNOTS) for place, (low, high) in ranges}
    return {place: np.array([values, np.log(values)]) for place, values in grids.items()}


def _rank_knots(values: Sequence[float]) -> Array:
    return np.array([values, range(len(values))])
