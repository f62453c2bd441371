"""Trainers: the contract, and the built-in ones."""

from zmixfw.registry import add_built_in
from zmixfw.trainers.averaging import LambdaAveraging
from zmixfw.trainers.base import Trainer
from zmixfw.trainers.discriminative import Discriminative
from zmixfw.trainers.em import EM, GEM, HardEM
from zmixfw.trainers.split import Split
from zmixfw.trainers.squarem import Squarem
from zmixfw.trainers.truncated import Automatic, Truncated

__all__ = [
    "EM",
    "GEM",
    "Automatic",
    "Discriminative",
    "HardEM",
    "LambdaAveraging",
    "Split",
    "Squarem",
    "Trainer",
    "Truncated",
]

add_built_in(
    {
        "em": EM,
        "gem": GEM,
        "hard": HardEM,
        "squarem": Squarem,
        "lambda-averaging": LambdaAveraging,
        "truncated": Truncated,
        "auto": Automatic,
        "split": Split,
        "discriminative": Discriminative,
    }
)
