"""What an estimator keeps between calls, besides its model. None of it holds rows."""

from collections.abc import Mapping

import attrs

from zmixfw.arrays import Array
from zmixfw.engine import Member
from zmixfw.engine.loop import Mark
from zmixfw.findings import Finding
from zmixfw.model import MixtureModel


@attrs.frozen(eq=False)
class Training:
    """Where training ended, each class's total weight, and each column's range and findings.

    `plain_range` (2, d) leaves out the cells that were set aside. It is NaN in a column that is not screened.
    """

    members: list[Member]
    totals: Array
    low: Array
    high: Array
    frozen: tuple[str, ...]
    findings: Mapping[int, Finding]
    plain_range: Array


@attrs.frozen(eq=False)
class Attempt:
    """What determines a fit besides its data and options, and how far its runs have got."""

    seed: int
    init: MixtureModel | str
    n_kernels: int | None
    parts: list[str]
    marks: list[Mark]
