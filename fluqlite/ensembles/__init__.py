"""Methods that read model uncertainty from the disagreement of several networks."""

from fluqlite.ensembles.assigned import FedEnsemble, SeveralCoordinators
from fluqlite.ensembles.distilled import DistilledEnsemble
from fluqlite.ensembles.fuala import FUALA
from fluqlite.ensembles.global_models import GlobalEnsemble
from fluqlite.ensembles.local_models import LocalEnsemble
from fluqlite.ensembles.mc_dropout import MCDropout
from fluqlite.ensembles.swag import SWAG
from fluqlite.ensembles.uncertainty_weighted import UncertaintyWeighted

__all__ = [
    "FUALA",
    "SWAG",
    "DistilledEnsemble",
    "FedEnsemble",
    "GlobalEnsemble",
    "LocalEnsemble",
    "MCDropout",
    "SeveralCoordinators",
    "UncertaintyWeighted",
]
