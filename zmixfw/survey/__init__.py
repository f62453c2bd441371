"""What is learned about the rows before training. A family's `bind`, `embed` and `check_data` read it."""

from zmixfw.survey.summary import Survey, observed_mean

__all__ = ["Survey", "observed_mean"]
