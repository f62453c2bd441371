"""What a model has converged to, how many clusters it needs, and how sure its figures are."""

from zmixfw.diagnostics.convergence import Diagnosis, Residuals, diagnose, sharing_summary
from zmixfw.diagnostics.counts import compare_counts
from zmixfw.diagnostics.outcomes import outcome_means
from zmixfw.diagnostics.resampling import Intervals, bootstrap

__all__ = [
    "Diagnosis",
    "Intervals",
    "Residuals",
    "bootstrap",
    "compare_counts",
    "diagnose",
    "outcome_means",
    "sharing_summary",
]
