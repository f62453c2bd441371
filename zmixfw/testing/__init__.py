"""Property checks for kernels, constraints and trainers. Needs the `testing` extra."""

from zmixfw.testing.checks import (
    Check,
    Outcome,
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
    "Outcome",
    "check_constraint",
    "check_kernel",
    "check_trainer",
    "checks",
    "labelled_data",
    "parametrize_checks",
    "starting_models",
    "z_matrices",
]
