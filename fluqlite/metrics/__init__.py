"""Measures of accuracy, calibration, detection and sets, on plain arrays or across sites."""

from fluqlite.metrics.classification import accuracy, auroc, brier, ece, nll
from fluqlite.metrics.detection import (
    aurc,
    error_auroc,
    fpr_at_recall,
    ood_auroc,
    risk_coverage,
)
from fluqlite.metrics.evaluation import evaluate
from fluqlite.metrics.reliability import (
    adaptive_ece,
    calibration_line,
    class_ece,
    ece_floor,
    reliability_table,
)
from fluqlite.metrics.sets import coverage, set_size
from fluqlite.metrics.tables import format_table

__all__ = [
    "accuracy",
    "adaptive_ece",
    "aurc",
    "auroc",
    "brier",
    "calibration_line",
    "class_ece",
    "coverage",
    "ece",
    "ece_floor",
    "error_auroc",
    "evaluate",
    "format_table",
    "fpr_at_recall",
    "nll",
    "ood_auroc",
    "reliability_table",
    "risk_coverage",
    "set_size",
]
