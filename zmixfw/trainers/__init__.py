"""Trainers: the contract, and the built-in ones."""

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
