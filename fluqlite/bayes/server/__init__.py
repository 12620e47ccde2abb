"""Methods whose Bayesian step is the way that the server combines the sites."""

from fluqlite.bayes.server.fedbe import EnsembleDistillation, FedBE
from fluqlite.bayes.server.fedep import FedEP
from fluqlite.bayes.server.fedpa import FedPA
from fluqlite.bayes.server.fedppd import FedPPD, FedPPDDistilled
from fluqlite.bayes.server.fola import FOLA
from fluqlite.bayes.server.laplace import LastLayerLaplace
from fluqlite.bayes.server.predictive_bayes import (
    CommitteeMachine,
    PredictiveBayes,
    PredictiveMixture,
)
from fluqlite.bayes.server.virtual import Virtual

__all__ = [
    "FOLA",
    "CommitteeMachine",
    "EnsembleDistillation",
    "FedBE",
    "FedEP",
    "FedPA",
    "FedPPD",
    "FedPPDDistilled",
    "LastLayerLaplace",
    "PredictiveBayes",
    "PredictiveMixture",
    "Virtual",
]
