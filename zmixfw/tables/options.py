"""What a user may say about a table."""

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    """How a table is written. None means that the user did not say."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    missing: Sequence[str] = ()


class Roles(NamedTuple):
    """What columns are for, where the user says so."""

    label: str | None = None
    drop: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    unlabeled: str | None = None
