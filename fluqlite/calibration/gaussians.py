"""A Gaussian per class with one shared covariance, fitted from the sites' sums."""

from collections.abc import Iterable

import numpy as np

from fluqlite.data.preprocessing import MIN_PATIENTS
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.messages import Message

MOST_FEATURES = 512


def fold(features: np.ndarray) -> np.ndarray:
    """Return one vector per row, with every 512th feature added up if there are more."""
    flat = features.reshape(len(features), np.prod(features.shape[1:]))
    if flat.shape[1] <= MOST_FEATURES:
        return flat.astype(np.float64)
    blocks = -(-flat.shape[1] // MOST_FEATURES)
    padded = np.pad(flat, ((0, 0), (0, -flat.shape[1] % MOST_FEATURES)))
    return padded.reshape(len(flat), blocks, MOST_FEATURES).sum(axis=1, dtype=np.float64)


def class_sums(features: np.ndarray, rows: Rows, schema: Schema) -> Message:
    """Site part: each class's count and mean, and the scatter of all rows about their class's.

    A class with fewer than ``MIN_PATIENTS`` patients here is left out. Other tasks have one class.
    """
    labels = rows.y if schema.classes else np.zeros(len(rows), np.int64)
    classes, width = len(schema.classes) or 1, features.shape[1]
    counts, means, scatter = np.zeros(classes), np.zeros((classes, width)), np.zeros((width, width))
    patient = rows.patient
    for label in np.unique(labels):
        members = labels == label
        if len(np.unique(patient[members])) >= MIN_PATIENTS:
            own = features[members]
            counts[label], means[label] = len(own), own.mean(axis=0)
            own -= means[label]
            scatter += own.T @ own
    return {"counts": counts, "means": means, "scatter": scatter}


def pool(sums: Iterable[Message], shrinkage: float) -> Message:
    """Server part: the means and covariance of all the rows together, ready for distances."""
    parts = list(sums)
    counts = np.sum([part["counts"] for part in parts], axis=0)
    if not counts.any():
        raise ValueError(
            f"No site has the {MIN_PATIENTS} training patients of one class that are needed to "
            "report their mean."
        )
    means = sum(part["counts"][:, None] * part["means"] for part in parts) / counts.clip(1)[:, None]
    covariance = np.zeros_like(parts[0]["scatter"])
    for part in parts:
        apart = part["means"] - means
        covariance += (part["scatter"] + apart.T * part["counts"] @ apart) / counts.sum()
    variances, axes = np.linalg.eigh(covariance)
    floor = max(shrinkage, 1e-12) * variances.mean() or 1.0
    whitening = axes / np.sqrt(variances.clip(0) + floor)
    centre = counts @ means / counts.sum()
    whitened = (means - centre) @ whitening
    return {"centre": centre, "whitening": whitening, "means": whitened, "known": counts > 0}


def squared_distances(state: Message, features: np.ndarray) -> np.ndarray:
    """From each row to each class's mean; infinite for a class that no site reported."""
    points, means = (features - state["centre"]) @ state["whitening"], state["means"]
    squares = (points**2).sum(axis=1)[:, None] - 2 * points @ means.T + (means**2).sum(axis=1)
    return np.where(state["known"], squares.clip(0), np.inf)
