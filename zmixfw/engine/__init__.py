"""Constrained EM for any kernel family, constraint scheme and trainer."""

from zmixfw.engine.loop import Run, run
from zmixfw.engine.problem import Point, Problem, State
from zmixfw.engine.result import Fit, Member

__all__ = ["Fit", "Member", "Point", "Problem", "Run", "State", "run"]
