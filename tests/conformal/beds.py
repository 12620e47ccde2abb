"""Predictions whose LAC scores are given, so that coverage has a closed form."""

import numpy as np

from fluqlite.conformal import from_arrays


def with_scores(scores, y=0):
    """Two-class probabilities and labels whose true class has these scores."""
    y = np.broadcast_to(y, len(scores))
    return np.where(y[:, None] == [0, 1], 1 - scores[:, None], scores[:, None]), y


def calibrated(calibrator, scores_by_site, **options):
    sites = {f"s{k:02}": with_scores(scores) for k, scores in enumerate(scores_by_site)}
    return from_arrays(calibrator, sites, **options)


def threshold(model, site=None):
    return model.fitted.at(site)["thresholds"][0]


def error(values):
    """Three standard errors of the mean."""
    return 3 * np.std(values, axis=0) / np.sqrt(len(values))


def calibrated_model(rng, rows, classes=5, sharpness=2.0):
    """Probabilities, with labels that are drawn from them."""
    probs = np.exp(sharpness * rng.normal(size=(rows, classes)))
    probs /= probs.sum(axis=1, keepdims=True)
    return probs, (rng.random((rows, 1)) > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
