"""Tuning sessions: finding a module's kernels, measuring candidates for each, and recording the best."""

from relay_ops.tuning.api import tune
from relay_ops.tuning.report import TaskResult

__all__ = ["TaskResult", "tune"]
