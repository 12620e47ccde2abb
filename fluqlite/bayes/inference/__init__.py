"""Ways to compute one posterior from rows that stay at their sites."""

from fluqlite.bayes.inference.consensus import ConsensusMonteCarlo
from fluqlite.bayes.inference.metropolis import FederatedMetropolis
from fluqlite.bayes.inference.qlsd import QLSD
from fluqlite.bayes.inference.sgld import FederatedSGLD
from fluqlite.bayes.inference.variational import FederatedVI

__all__ = ["QLSD", "ConsensusMonteCarlo", "FederatedMetropolis", "FederatedSGLD", "FederatedVI"]
