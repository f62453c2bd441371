"""What a model has converged to, which classes share which kernels, and how sure its parameters are."""

from zmixfw.diagnostics.convergence import Diagnosis, Residuals, diagnose, sharing_summary
from zmixfw.diagnostics.resampling import Intervals, bootstrap

__all__ = ["Diagnosis", "Intervals", "Residuals", "bootstrap", "diagnose", "sharing_summary"]
