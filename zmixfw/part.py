"""What kernels, constraints and trainers have in common: options, and nothing fitted."""

import copy
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform

import attrs
from sklearn.base import BaseEstimator


@dataclass_transform(kw_only_default=True, eq_default=False)
class Part(BaseEstimator):  # type: ignore[misc]
    """A pluggable part. Annotated class attributes become its keyword options.

    Options work with `get_params`, `set_params`, `clone` and grid searches (`kernel__prior_strength`).
    """

    kind: ClassVar[str]
    _defines_init: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherits_init = any(vars(base).get("_defines_init") for base in cls.__mro__)
        cls._defines_init = inherits_init or "__init__" in vars(cls)
        # scikit-learn needs mutable options, stored unconverted.
        attrs.define(
            cls,
            slots=False,
            eq=False,
            repr=False,
            kw_only=True,
            init=not cls._defines_init,
            on_setattr=attrs.setters.NO_OP,
        )

    def validate(self) -> None:
        """Raise `ValueError` if an option is wrong. Runs at the start of each fit."""

    def takes(self, option: str) -> bool:
        """Whether it has an option of this name."""
        return option in self.get_params(deep=False)

    def in_words(self) -> str:
        """Its class and its plain numeric options, for a report."""
        options = self.get_params(deep=False).items()
        shown = [f"{name}={value:.3g}" for name, value in options if type(value) in (int, float) and value]
        return type(self).__name__ + f"({', '.join(shown)})" * bool(shown)

    def describe(self) -> str:
        """What it is, for a reader who does not know the class. Default: `in_words`."""
        return self.in_words()

    def replace(self, **options: Any) -> Self:
        """Return a copy with some options changed."""
        if unknown := options.keys() - vars(self).keys():
            known = ", ".join(self.get_params(deep=False)) or "none"
            raise ValueError(f"{type(self).__name__} has no option {min(unknown)!r}. Its options: {known}.")
        changed = copy.copy(self)
        changed.__dict__.update(options)
        return changed


def column_number(owner: str, column: Any, names: Sequence[Any]) -> int:
    """The place of a column that an option of `owner` gives by its name or its number."""
    if isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < len(names):
        return int(column)
    if isinstance(column, str) and column in names:
        return list(names).index(column)
    raise ValueError(f"{owner} names the column {column!r}, which is not among {list(names)}.")


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False, above: bool = False
) -> None:
    """Raise `ValueError` unless `value` is a finite number from `low` (or `above` it) to `high`.

    Example:
        >>> check_number("rate", 2, 0, 1)
        Traceback (most recent call last):
        ValueError: rate must be a number of at least 0 and at most 1; got 2.
    """
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and math.isfinite(value) and low <= value <= high and not (above and value == low):
        return
    bounds = f"above {low}" if above else f"of at least {low}"
    if high < math.inf:
        bounds += f" and at most {high}"
    raise ValueError(f"{name} must be a {'whole ' if whole else ''}number {bounds}; got {value!r}.")
