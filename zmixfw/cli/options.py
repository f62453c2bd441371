"""The options that choose an estimator."""

from collections.abc import Sequence
from typing import NamedTuple


class Recipe(NamedTuple):
    """Which estimator to train."""

    kernels: int | None
    kernel: str | None
    constraint: str | None
    trainer: str | None
    settings: Sequence[str]
    tune: bool
    seed: int
    preprocess: bool | None = None
