"""The command line's options, in groups."""

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    """How a table is written. None means that it is worked out from the file."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    skip_rows: int = 0
    missing: Sequence[str] = ()


class Roles(NamedTuple):
    """What columns are for, where the user says so."""

    label: str | None = None
    drop: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    unlabeled: str | None = None


class Recipe(NamedTuple):
    """Which estimator to train."""

    kernels: int | None
    kernel: str | None
    constraint: str | None
    trainer: str | None
    settings: Sequence[str]
    tune: bool
    seed: int
