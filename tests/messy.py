"""Tables whose size, kinds of column and faults are all drawn at random."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st

# Each turns a measurement that tells the groups apart into a column.
KINDS = {
    "measured": lambda z, rng: 50 + 5 * z,
    "skewed": lambda z, rng: np.exp(0.6 * z),
    "rounded": lambda z, rng: (20 + z).round(1),
    "counts": lambda z, rng: rng.poisson(np.exp(0.5 * z.clip(-4, 6))) * 1.0,
    "flag": lambda z, rng: (z > 0.5) * 1.0,
    "zero-inflated": lambda z, rng: np.where(rng.random(len(z)) < 0.4, 0, 300 + 30 * z),
    "floored": lambda z, rng: z.clip(-0.5),
    "brackets": lambda z, rng: np.array([2.5, 7.5, 15, 35, 75, 200])[np.digitize(z, [-1, 0, 1, 2, 3])],
    "text": lambda z, rng: np.array(["low", "middle", "high"], dtype=object)[np.digitize(z, [0, 2])],
    "identifier": lambda z, rng: np.array([f"secret-{i}" for i in range(len(z))], dtype=object),
}
FAULTS = {
    "none": lambda cells: cells,
    "gaps": lambda cells: np.nan * cells,
    "sentinel": lambda cells: 0 * cells - 9999,
    "typos": lambda cells: 1000 * (cells + np.arange(len(cells)) + 1),
}


class Messy(NamedTuple):
    """Training rows, and as many fresh ones from the same source."""

    X: pd.DataFrame
    y: np.ndarray
    fresh: pd.DataFrame
    fresh_y: np.ndarray
    seed: int

    @property
    def numeric(self):
        return list(self.X.select_dtypes("number"))

    def __repr__(self):
        return f"Messy({len(self.X)} rows, {list(self.X)}, seed {self.seed})"


@st.composite
def messy_tables(draw, kinds=tuple(KINDS), faults=tuple(FAULTS)):
    seed, n_rows, n_groups = draw(st.integers(0, 2**16)), draw(st.integers(80, 500)), draw(st.integers(2, 3))
    columns = draw(
        st.lists(st.tuples(st.sampled_from(kinds), st.sampled_from(faults)), min_size=1, max_size=4)
    )
    rng, table = np.random.default_rng(seed), {}
    y = np.arange(2 * n_rows) % n_groups
    for place, (kind, fault) in enumerate([("measured", "none"), *columns]):
        cells = KINDS[kind](rng.normal(rng.uniform(0, 3, n_groups)[y]), rng)
        if cells.dtype == float:
            is_struck = rng.random(len(y)) < rng.uniform(0.005, 0.04)
            cells[is_struck] = FAULTS[fault](cells[is_struck])
        table[f"{place} {kind} {fault}"] = cells
    table = pd.DataFrame(table)
    return Messy(table[:n_rows], y[:n_rows], table[n_rows:], y[n_rows:], seed)
