"""What can be fitted to a trained model: truer probabilities, and a gate for unfamiliar rows."""

from fluqlite.calibration.distances import InputDistance, Mahalanobis
from fluqlite.calibration.fine_tuning import CalibratedFineTuning
from fluqlite.calibration.gate import OODGate
from fluqlite.calibration.priors import SitePriors
from fluqlite.calibration.scores import (
    Combined,
    Energy,
    Entropy,
    MaxProbability,
    MutualInformation,
    OODScore,
    OwnScore,
)
from fluqlite.calibration.temperature import SiteTemperature, TemperatureScaling

__all__ = [
    "CalibratedFineTuning",
    "Combined",
    "Energy",
    "Entropy",
    "InputDistance",
    "Mahalanobis",
    "MaxProbability",
    "MutualInformation",
    "OODGate",
    "OODScore",
    "OwnScore",
    "SitePriors",
    "SiteTemperature",
    "TemperatureScaling",
]
