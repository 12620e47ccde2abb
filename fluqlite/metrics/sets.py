"""Measures of prediction sets."""

from typing import Any

import numpy as np

from fluqlite.metrics.arguments import mean, read_labels


def _read_sets(sets: Any) -> np.ndarray:
    array = np.asarray(sets)
    if array.dtype != bool or array.ndim != 2:
        raise ValueError("Prediction sets must be booleans, shaped (rows, classes).")
    return array


def coverage(sets: Any, y: Any) -> float:
    """The share of rows whose set holds the true class. An empty set is a miss."""
    sets = _read_sets(sets)
    return mean(sets[np.arange(len(sets)), read_labels(y, *sets.shape)])


def set_size(sets: Any) -> float:
    """The mean number of classes in a set."""
    return mean(_read_sets(sets).sum(axis=1))
