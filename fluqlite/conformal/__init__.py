"""Conformal prediction: sets that hold the truth with a chosen probability."""

from fluqlite.conformal.arrays import from_arrays
from fluqlite.conformal.attacks import (
    Attack,
    CopyAttack,
    CoverageAttack,
    EfficiencyAttack,
    GaussianAttack,
)
from fluqlite.conformal.calibrator import Conformal
from fluqlite.conformal.clustered import Clustered
from fluqlite.conformal.density_ratio import DensityRatio
from fluqlite.conformal.fcp import FCP, RiskControl
from fluqlite.conformal.label_shift import DPFedCP
from fluqlite.conformal.local import AveragedQuantiles, Local
from fluqlite.conformal.one_shot import FedCPQQ, one_shot_ranks
from fluqlite.conformal.planner import cases_needed, plan
from fluqlite.conformal.quantile_regression import QuantileRegression
from fluqlite.conformal.ranks import (
    TooFewScores,
    federated_threshold,
    split_threshold,
    weighted_threshold,
)
from fluqlite.conformal.reporting import guarantees
from fluqlite.conformal.robust import RobFCP
from fluqlite.conformal.scope import Scope
from fluqlite.conformal.scores import (
    APS,
    CQR,
    LAC,
    RAPS,
    SAPS,
    AbsoluteResidual,
    ClassScore,
    MissedPixels,
    PrototypeAPS,
    Score,
    lac,
)
from fluqlite.conformal.site_and_class import SiteAndClass
from fluqlite.conformal.weighted import ClassRatio, Weighted
from fluqlite.conformal.wireless import WFCP

__all__ = [
    "APS",
    "CQR",
    "FCP",
    "LAC",
    "RAPS",
    "SAPS",
    "WFCP",
    "AbsoluteResidual",
    "Attack",
    "AveragedQuantiles",
    "ClassRatio",
    "ClassScore",
    "Clustered",
    "Conformal",
    "CopyAttack",
    "CoverageAttack",
    "DPFedCP",
    "DensityRatio",
    "EfficiencyAttack",
    "FedCPQQ",
    "GaussianAttack",
    "Local",
    "MissedPixels",
    "PrototypeAPS",
    "QuantileRegression",
    "RiskControl",
    "RobFCP",
    "Scope",
    "Score",
    "SiteAndClass",
    "TooFewScores",
    "Weighted",
    "cases_needed",
    "federated_threshold",
    "from_arrays",
    "guarantees",
    "lac",
    "one_shot_ranks",
    "plan",
    "split_threshold",
    "weighted_threshold",
]
