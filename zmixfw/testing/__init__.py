"""Property checks for kernels, constraints and trainers. Needs the `testing` extra.

Example:
    >>> from zmixfw.constraints import Shared
    >>> check_constraint(Shared(), max_examples=2)
"""

from zmixfw.testing.checks import (
    Check,
    check_constraint,
    check_kernel,
    check_trainer,
    checks,
    parametrize_checks,
)
from zmixfw.testing.strategies import LabelledData, labelled_data, starting_models, z_matrices

__all__ = [
    "Check",
    "LabelledData",
    "check_constraint",
    "check_kernel",
    "check_trainer",
    "checks",
    "labelled_data",
    "parametrize_checks",
    "starting_models",
    "z_matrices",
]
