"""Share kernels only within groups of classes."""

from typing import Any

import numpy as np

from zmixfw import hookimpl
from zmixfw.arrays import Array
from zmixfw.constraints import Constraint


class Groups(Constraint):
    """`groups` lists lists of labels. A class in none of them shares nothing."""

    groups: Any = ()

    def init(self, n_kernels: int, classes: Array) -> Array:
        labels = classes.tolist()
        together = np.eye(len(labels))
        for group in self.groups:
            if unknown := [label for label in group if label not in labels]:
                raise ValueError(f"groups names {unknown}, but the classes are {labels}.")
            members = [labels.index(label) for label in group]
            together[np.ix_(members, members)] = 1
        # Each class brings kernels to its group in turn, and every group is served before any is twice.
        firsts = np.unique(together, axis=0, return_index=True)[1]
        turns = np.argsort(~np.isin(np.arange(len(labels)), firsts), kind="stable")
        return together[np.resize(turns, n_kernels)]


@hookimpl
def zmixfw_constraints() -> dict[str, type[Constraint]]:
    return {"groups": Groups}
