"""The families that a clustering tries if it is given none."""

import numpy as np

from zmixfw.kernels import (
    FORMS,
    Categorical,
    DiagonalGaussian,
    FactorAnalyser,
    Kernel,
    Product,
    SphericalGaussian,
)
from zmixfw.survey import Survey

MAX_MATRIX_COLUMNS = 100
MIN_ITEMS = 3  # fewer two-valued columns cannot define clusters by themselves


def default_families(survey: Survey) -> list[Kernel]:
    is_numeric = (survey.n_levels == 0) & (survey.low < survey.high)
    is_item = is_numeric & ((survey.low == survey.X) | (survey.high == survey.X) | np.isnan(survey.X)).all(
        axis=0
    )
    is_item &= (is_item.sum() >= MIN_ITEMS) | (is_item == is_numeric).all() & (len(is_item) > 1)
    d, items = int((is_numeric & ~is_item).sum()), np.flatnonzero(is_item).tolist()
    if not d and (items or survey.n_levels.any()):
        return [Categorical()]
    families: list[Kernel] = (
        [SphericalGaussian(), DiagonalGaussian(), FactorAnalyser()]
        if len(is_item) > MAX_MATRIX_COLUMNS
        else [form() for name, form in FORMS.items() if d > 1 or name in ("EEE", "VVV")]
    )
    return (
        [Product(parts=[(Categorical(), items)], rest=family) for family in families] if items else families
    )
