"""Scores as counts on a grid that all sites share, so that the server can add them up."""

from collections.abc import Iterable
from functools import cache

import numpy as np

Tally = dict[str, np.ndarray]
"""Increasing ``"values"``, and the ``"counts"`` of scores at each."""

_STEP = 1 / 128
_REACH = 37  # exp(-37) is below the spacing of doubles near 1


@cache
def grid() -> np.ndarray:
    """The grid's points. Within [0, 1] they are even in log odds, and outside it in log distance.

    The spacing is under 1% of the distance to 0 or 1, so scores that crowd there stay apart.
    """
    distance = np.exp(np.arange(-_REACH, _REACH + _STEP, _STEP))
    inside = distance / (1 + distance)
    return np.unique(np.concatenate([-distance, [0], inside, [1], 1 + distance, [np.inf]]))


def round_up(scores: np.ndarray) -> np.ndarray:
    """Return the nearest grid point at or above each score."""
    return grid()[np.searchsorted(grid(), scores)]


def tally(scores: np.ndarray, exact: bool = False, weights: np.ndarray | None = None) -> Tally:
    """Count scores at the grid point at or above each, or at their own values if ``exact``.

    With ``weights``, the counts are the sums of those.
    """
    if weights is not None:
        order = np.argsort(scores, kind="stable")
        return _count(scores[order] if exact else round_up(scores[order]), weights[order])
    ordered = np.sort(scores)
    if not exact and len(ordered) > len(grid()):
        counts = np.diff(np.searchsorted(ordered, grid(), "right"), prepend=0).astype(np.int32)
        return {"values": grid()[counts > 0], "counts": counts[counts > 0]}
    return _count(ordered if exact else round_up(ordered), np.ones(len(ordered), np.int32))


def merge(tallies: Iterable[Tally]) -> Tally:
    """Return the tally of all the scores together."""
    parts = list(tallies)
    values = np.concatenate([part["values"] for part in parts])
    order = np.argsort(values, kind="stable")
    return _count(values[order], np.concatenate([part["counts"] for part in parts])[order])


def _count(ordered: np.ndarray, counts: np.ndarray) -> Tally:
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    starts = np.flatnonzero(is_first)
    return {
        "values": ordered[starts],
        "counts": np.add.reduceat(counts, starts, dtype=counts.dtype),
    }


def total(counted: Tally) -> int:
    """The number of scores."""
    return int(counted["counts"].sum())


def at_rank(counted: Tally, rank: int) -> float:
    """The ``rank``-th smallest score, counting from 1, or infinity if there are too few."""
    position = np.searchsorted(np.cumsum(counted["counts"]), rank)
    return float(counted["values"][position]) if position < len(counted["values"]) else np.inf


def share_below(counted: Tally, scores: np.ndarray) -> np.ndarray:
    """The share of the counted scores below each of ``scores``; a tie counts half."""
    before = np.concatenate([[0], np.cumsum(counted["counts"])])
    below, through = (
        np.searchsorted(counted["values"], scores, side) for side in ("left", "right")
    )
    return (before[below] + before[through]) / (2 * before[-1])
