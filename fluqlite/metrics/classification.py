"""Measures of class probabilities.

Each is the mean of one term per row. Written so, a measure can be added up across sites, and the
scatter of its terms between patients gives its interval.
"""

from typing import Any

import numpy as np

from fluqlite.checks import whole_number
from fluqlite.engine.prediction import Prediction
from fluqlite.metrics.arguments import mean, read_predictions
from fluqlite.metrics.tally import Tally, round_up, share_below, tally, total

ECE_BINS = 15
ClassTallies = dict[str, dict[str, Tally]]
"""Per class, the tallies of its probability among its ``"cases"`` and among the ``"others"``."""


def accuracy(probs: Any, y: Any) -> float:
    """The share of rows whose most probable class is the true one."""
    probs, y = read_predictions(probs, y)
    return mean(probs.argmax(axis=1) == y)


def nll(probs: Any, y: Any) -> float:
    """The mean negative log probability of the true class. A probability of 0 counts as 2e-16."""
    probs, y = read_predictions(probs, y)
    return mean(nll_terms(Prediction(probs), y))


def nll_terms(prediction: Prediction, y: np.ndarray) -> np.ndarray:
    """Each row's negative log probability of its true class."""
    return -prediction.log_probs[np.arange(len(y)), y]


def brier(probs: Any, y: Any) -> float:
    """The mean squared error of the probabilities: summed over classes, or of class 1 of two."""
    return mean(brier_terms(*read_predictions(probs, y)))


def brier_terms(probs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's squared error."""
    errors = probs.copy()
    errors[np.arange(len(y)), y] -= 1
    return np.einsum("ij,ij->i", errors, errors) / (2 if probs.shape[1] == 2 else 1)


def ece(probs: Any, y: Any, bins: int = ECE_BINS) -> float:
    """Expected calibration error of the most probable class, over equally wide confidence bins.

    It is above 0 even for a perfectly calibrated model, the more so the fewer the rows.
    """
    whole_number("bins", bins)
    probs, y = read_predictions(probs, y)
    return mean(ece_terms(probs, y, confidence_gaps(probs, y, bins)))


def even_bins(confidence: np.ndarray, bins: int) -> np.ndarray:
    """Which of ``bins`` equally wide bins from 0 to 1 each probability is in."""
    return np.minimum((confidence * bins).astype(np.int64), bins - 1)


def _binned_errors(probs: np.ndarray, y: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    top = probs.argmax(axis=1)
    confidence = probs[np.arange(len(y)), top]
    return even_bins(confidence, bins), (top == y) - confidence


def confidence_gaps(probs: np.ndarray, y: np.ndarray, bins: int = ECE_BINS) -> np.ndarray:
    """Per confidence bin, the number of correct answers less the number expected."""
    return np.bincount(*_binned_errors(probs, y, bins), minlength=bins)


def ece_terms(probs: np.ndarray, y: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each row's error, signed as its bin's gap is. Over the rows behind ``gaps`` they give ECE."""
    bin_of_row, errors = _binned_errors(probs, y, len(gaps))
    return np.sign(gaps)[bin_of_row] * errors


def auroc(probs: Any, y: Any) -> float:
    """The chance that a case gets a higher probability than a non-case.

    With more than two classes it is the plain mean of the one-against-rest values of the classes
    that occur. If only one class occurs, it is undefined (NaN).
    """
    probs, y = read_predictions(probs, y)
    return auroc_from(class_tallies(probs, y, exact=True))


def class_tallies(probs: np.ndarray, y: np.ndarray, exact: bool) -> ClassTallies:
    """Count the probabilities that AUROC compares."""
    classes = [1] if probs.shape[1] == 2 else range(probs.shape[1])
    return {
        str(c): {"cases": tally(probs[y == c, c], exact), "others": tally(probs[y != c, c], exact)}
        for c in classes
    }


def comparable(tallies: ClassTallies) -> ClassTallies:
    """The classes that have both cases and non-cases."""
    return {c: both for c, both in tallies.items() if all(map(total, both.values()))}


def area(cases: Tally, others: Tally) -> float:
    """The chance that a case scores above one of the others; a tie counts half."""
    return float(share_below(others, cases["values"]) @ cases["counts"]) / total(cases)


def auroc_from(tallies: ClassTallies) -> float:
    """The AUROC of counted probabilities."""
    return mean(np.array([area(**both) for both in comparable(tallies).values()]))


def auroc_influence(
    probs: np.ndarray, y: np.ndarray, tallies: ClassTallies, exact: bool
) -> np.ndarray:
    """Each row's pull on the AUROC of ``tallies``, by DeLong's placement values. Its mean is 0."""
    influence, classes = np.zeros(len(y)), comparable(tallies)
    for name, both in classes.items():
        cases, others, own = both["cases"], both["others"], area(**both)
        order = np.argsort(probs[:, int(name)])  # sorted look-ups are several times faster
        scores, is_case = probs[order, int(name)], y[order] == int(name)
        scores = scores if exact else round_up(scores)
        as_case = (share_below(others, scores[is_case]) - own) / total(cases)
        as_other = (1 - share_below(cases, scores[~is_case]) - own) / total(others)
        weight = (total(cases) + total(others)) / len(classes)
        influence[order[is_case]] += weight * as_case
        influence[order[~is_case]] += weight * as_other
    return influence
