"""Nonconformity scores: how badly a label fits a row."""

from fluqlite.conformal.scores.base import Cases, Score, Scored
from fluqlite.conformal.scores.classes import APS, LAC, RAPS, SAPS, ClassScore, lac
from fluqlite.conformal.scores.intervals import CQR, AbsoluteResidual
from fluqlite.conformal.scores.masks import MissedPixels
from fluqlite.conformal.scores.prototype import PrototypeAPS

__all__ = [
    "APS",
    "CQR",
    "LAC",
    "RAPS",
    "SAPS",
    "AbsoluteResidual",
    "Cases",
    "ClassScore",
    "MissedPixels",
    "PrototypeAPS",
    "Score",
    "Scored",
    "lac",
]
