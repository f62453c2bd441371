"""What an estimator keeps between calls, besides its model. None of it holds rows."""

import attrs

from zmixfw.arrays import Array
from zmixfw.engine import Member
from zmixfw.engine.loop import Mark
from zmixfw.model import MixtureModel


@attrs.frozen(eq=False)
class Training:
    """Where training ended, each class's total weight, and each column's range."""

    members: list[Member]
    totals: Array
    low: Array
    high: Array
    frozen: tuple[str, ...]


@attrs.frozen(eq=False)
class Attempt:
    """What determines a fit besides its data and options, and how far its runs have got."""

    seed: int
    init: MixtureModel | str
    n_kernels: int | None
    parts: list[str]
    marks: list[Mark]
