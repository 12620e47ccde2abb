"""Conformal thresholds as order statistics, with ranks computed in exact arithmetic."""

import math
import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fluqlite.checks import in_range


class TooFewScores(UserWarning):
    """The coverage that was asked for needs more calibration patients, so the sets are full."""


def _level(alpha: float) -> Fraction:
    """The fraction that the user meant by ``alpha``: a tenth for 0.1, and for 1 - 0.9 too."""
    in_range("alpha", alpha, above=0, below=1)
    return Fraction(float(alpha)).limit_denominator(10**12) or Fraction(float(alpha))


def conformal_rank(scores: int, sites: int, alpha: float) -> int:
    r"""The rank :math:`\lceil (1 - \alpha)(N + K) \rceil` for N scores from K sites."""
    return math.ceil((1 - _level(alpha)) * (scores + sites))


def scores_needed(sites: int, alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return math.ceil(sites * (1 - _level(alpha)) / _level(alpha))


def warn_too_few(have: str, sites: int, alpha: float) -> None:
    """Say that a threshold is infinite, and how many scores a finite one takes."""
    at_sites = f" at {sites} sites" if sites > 1 else ""
    warnings.warn(
        f"Too few calibration scores for alpha={alpha:g}{at_sites}: {scores_needed(sites, alpha)} "
        f"are needed, but {have}. The threshold is infinite and rules nothing out.",
        TooFewScores,
        stacklevel=3,
    )


def federated_threshold(scores: Sequence[Any], alpha: float) -> float:
    r"""The :math:`\lceil (1 - \alpha)(N + K) \rceil`-th smallest of all K sites' N scores.

    Args:
        scores: One array of calibration scores per site.
        alpha: The allowed miscoverage.

    Returns:
        The threshold, or infinity if there are too few scores.
    """
    arrays = [np.asarray(site, np.float64) for site in scores]
    if not arrays or any(array.shape[1:] not in ((), (1,)) or not array.ndim for array in arrays):
        raise ValueError("Give one flat array of scores per site: the score of each true label.")
    pooled = np.concatenate([array.ravel() for array in arrays])
    if np.isnan(pooled).any():
        raise ValueError("The scores hold NaN.")
    rank = conformal_rank(len(pooled), len(arrays), alpha)
    if rank > len(pooled):
        warn_too_few(f"there are {len(pooled)}", len(arrays), alpha)
        return math.inf
    pooled.partition(rank - 1)
    return float(pooled[rank - 1])


def split_threshold(scores: Any, alpha: float) -> float:
    r"""The :math:`\lceil (1 - \alpha)(n + 1) \rceil`-th smallest of n scores, or else infinity."""
    return federated_threshold([scores], alpha)
