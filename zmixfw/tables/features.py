"""What the estimators get from a table."""

from typing import Any

import attrs


@attrs.frozen(eq=False)
class Features:
    """The rows to use, and for the report: each column's role or the reason to leave it out, and notes.

    In a table to predict for, `has_new_level` (n,) marks the rows with a level that the model never saw.
    """

    X: Any
    y: Any
    roles: dict[str, str]
    notes: list[str]
    has_new_level: Any = False
