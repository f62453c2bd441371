"""A family on monotone transforms of the columns."""

from typing import Any

import numpy as np

from zmixfw.kernels.base import Kernel, Resolved, Transform
from zmixfw.kernels.support import Support
from zmixfw.kernels.tags import Tags
from zmixfw.part import column_number
from zmixfw.registry import resolve
from zmixfw.survey import Survey


class Transformed(Kernel):
    """Has the encoding show a continuous family each column's normal scores, so that skew does no harm.

    The density has the Jacobian, and rows are drawn and filled in the columns' own units. The fitted model
    has the family itself, with parameters on the scale of the scores.

    Args:
        family: A name or an instance. Default: "full".
        knots: By column name or place, an array (2, any) of values and their scores, both increasing.
            The map is linear between them, and has their overall slope outside. Inside a product, places
            count within the group. Default: up to 39 quantiles of each column.
        censored: Read a point mass at a column's end as any value beyond it, as at a detection limit.
            Default: False.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.exp(2 * np.random.default_rng(0).normal(size=(500, 1)))
        >>> bool(Mixture(kernel=Transformed()).fit(X).score(X) > Mixture().fit(X).score(X) + 1)
        True
    """

    family: Any = "full"
    knots: Any = None
    censored: bool = False

    @property
    def _family(self) -> Kernel:
        return resolve(Kernel, self.family)

    def validate(self) -> None:
        resolve(Kernel, self.family)
        for knots in map(np.asarray, (self.knots or {}).values()):
            if knots.ndim != 2 or len(knots) != 2 or knots.shape[1] < 2 or (np.diff(knots) <= 0).any():
                raise ValueError("knots must give each column two rows of increasing numbers.")

    @property
    def tags(self) -> Tags:
        return self._family.tags._replace(changes_units=True)

    def in_words(self) -> str:
        return f"{self._family.in_words()} on {self._scale}"

    def describe(self) -> str:
        return f"{self._family.describe()} on {self._scale}"

    @property
    def _scale(self) -> str:
        return "normal scores" if self.knots is None else "transformed columns"

    def resolved(self, survey: Survey) -> Resolved:
        family, inner = self._family.resolved(survey)
        supports, transforms = family.supports(len(survey.names)), {}
        given = {
            column_number("knots", key, survey.names): knots for key, knots in (self.knots or {}).items()
        }
        for place, column in enumerate(survey.columns.tolist()):
            to_scores = self.knots is None and supports[place] == Support()
            transforms[column] = Transform(given.get(place), to_scores, self.censored)
        return Resolved(family, {**transforms, **inner})
