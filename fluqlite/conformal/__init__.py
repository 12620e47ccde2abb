"""Conformal prediction: sets that hold the true class with a chosen probability."""

from fluqlite.conformal.fcp import FCP
from fluqlite.conformal.local import Local
from fluqlite.conformal.ranks import TooFewScores, federated_threshold, split_threshold
from fluqlite.conformal.scores import lac

__all__ = ["FCP", "Local", "TooFewScores", "federated_threshold", "lac", "split_threshold"]
