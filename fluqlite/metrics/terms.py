"""The measures that ``evaluate`` reports for each task, as weighted terms per row."""

import numpy as np

from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.prediction import Prediction
from fluqlite.metrics.classification import brier_terms, nll_terms
from fluqlite.metrics.intervals import Scale

Terms = dict[str, tuple[np.ndarray, np.ndarray]]
"""Per measure, a term and a weight for each row."""

SCALES: dict[str, Scale] = {
    "accuracy": "share",
    "auroc": "share",
    "nll": "positive",
    "brier": "positive",
    "ece": "plain",
    "rmse": "positive",
    "mae": "positive",
    "dice": "share",
    "coverage": "share",
    "set_size": "plain",
    "empty_sets": "share",
    "width": "plain",
    "flagged": "share",
}
"""Every measure, in the order of the table's columns."""


def own_terms(prediction: Prediction, rows: Rows, schema: Schema, per_class: bool) -> Terms:
    """The terms that depend on their own row alone. Those of ``"rmse"`` are squared errors.

    Guarantees are per patient, so measures of sets, masks and gates weight patients equally.
    """
    terms = _task_terms(prediction, rows, schema, per_class)
    if prediction.unfamiliar is not None:
        terms["flagged"] = prediction.unfamiliar, rows.patient_share
    return terms


def _task_terms(prediction: Prediction, rows: Rows, schema: Schema, per_class: bool) -> Terms:
    y, ones, share = rows.y, np.ones(len(rows)), rows.patient_share
    if schema.task == "segmentation":
        return _mask_terms(prediction, rows)
    if prediction.mean is not None:
        errors = np.abs(prediction.mean - y)
        terms = {"rmse": (errors**2, ones), "mae": (errors, ones)}
        if prediction.intervals is not None:
            low, high = prediction.intervals.T
            terms["coverage"] = (low <= y) & (y <= high), share
            terms["width"] = np.maximum(high - low, 0), share
        return terms
    terms = {
        "accuracy": (prediction.labels == y, ones),
        "nll": (nll_terms(prediction, y), ones),
        "brier": (brier_terms(prediction.probs, y), ones),
    }
    if prediction.sets is not None:
        covered, sizes = prediction.sets[np.arange(len(y)), y], prediction.sets.sum(axis=1)
        terms["coverage"], terms["set_size"] = (covered, share), (sizes, share)
        terms["empty_sets"] = sizes == 0, share
        for number, name in enumerate(schema.classes if per_class else ()):
            terms[f"coverage[{name}]"] = covered, share * (y == number)
    return terms


def _mask_terms(prediction: Prediction, rows: Rows) -> Terms:
    """Each row carries the value of all its patient's slices together."""
    truth, patient, share = rows.y.astype(bool), rows.patient, rows.patient_share

    def pixels(masks: np.ndarray) -> np.ndarray:
        return np.bincount(patient, masks.sum(axis=(1, 2)))[patient]

    lesion, found = pixels(truth), prediction.labels
    either = pixels(found) + lesion
    # Two empty masks agree fully, and a patient with no lesion has nothing to cover.
    terms = {"dice": (np.where(either > 0, 2 * pixels(found & truth) / either.clip(1), 1), share)}
    if prediction.sets is not None:
        terms["coverage"] = pixels(prediction.sets & truth) / lesion.clip(1), share * (lesion > 0)
        terms["set_size"] = prediction.sets.sum(axis=(1, 2)), share
    return terms
