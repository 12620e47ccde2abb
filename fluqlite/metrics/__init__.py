"""Measures of accuracy, calibration and prediction sets, on plain arrays or across sites."""

from fluqlite.metrics.classification import accuracy, auroc, brier, ece, nll
from fluqlite.metrics.evaluation import evaluate
from fluqlite.metrics.sets import coverage, set_size
from fluqlite.metrics.tables import format_table

__all__ = [
    "accuracy",
    "auroc",
    "brier",
    "coverage",
    "ece",
    "evaluate",
    "format_table",
    "nll",
    "set_size",
]
