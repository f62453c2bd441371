"""Constrained EM for any kernel family, constraint scheme and trainer."""

from zmixfw.compute.rows import Batch
from zmixfw.engine.loop import Run, run
from zmixfw.engine.problem import Objective, Problem
from zmixfw.engine.result import Fit, Member
from zmixfw.engine.state import Point, State

__all__ = ["Batch", "Fit", "Member", "Objective", "Point", "Problem", "Run", "State", "run"]
