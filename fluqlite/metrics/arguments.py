"""Checks of the plain arrays that the measures take."""

from typing import Any

import numpy as np

_SUM_TOLERANCE = 1e-3


def read_probabilities(probs: Any) -> np.ndarray:
    """Return probabilities shaped (rows, classes); one column is that of class 1 of two."""
    array = np.asarray(probs, np.float64)
    if array.ndim == 1 or array.shape[1:] == (1,):
        array = np.column_stack([1 - array, array])
    if array.ndim != 2:
        raise ValueError(f"Probabilities must be shaped (rows, classes), not {array.shape}.")
    sums = array @ np.ones(array.shape[1])
    if not (array.min(initial=0) >= 0 and np.abs(sums - 1).max(initial=0) <= _SUM_TOLERANCE):
        raise ValueError(
            "These are not probabilities: each row must lie in [0, 1] and add up to 1. "
            "For logits, use fq.Prediction.from_logits(logits).probs."
        )
    return array


def read_labels(y: Any, rows: int, classes: int) -> np.ndarray:
    """Return one class number per row."""
    labels = np.asarray(y)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"There are {rows} predictions, but the labels have shape {labels.shape}.")
    if labels.dtype.kind in "biuf":
        in_range = labels.min(initial=0) >= 0 and labels.max(initial=0) < classes
        if in_range and (labels.dtype.kind != "f" or (labels % 1 == 0).all()):
            return labels.reshape(rows).astype(np.int64, copy=False)
    raise ValueError(f"Labels must be the class numbers 0 to {classes - 1}.")


def read_predictions(probs: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities and the labels that go with them."""
    array = read_probabilities(probs)
    return array, read_labels(y, *array.shape)


def read_scores(name: str, scores: Any) -> np.ndarray:
    """Return one number per row. Infinity is allowed, since only the order counts."""
    if scores is None:
        raise ValueError(f"{name} is None: this model's predictions have no such score.")
    array = np.asarray(scores, np.float64)
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one score per row, not have shape {array.shape}.")
    if np.isnan(array).any():
        raise ValueError(f"{name} holds NaN, which cannot be ranked.")
    return array


def mean(terms: np.ndarray) -> float:
    """The mean of per-row terms, which is undefined (NaN) for no rows."""
    return float(terms.mean()) if len(terms) else np.nan
