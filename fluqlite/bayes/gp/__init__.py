"""Gaussian processes and Bayesian optimisation across sites."""

from fluqlite.bayes.gp.fedcor import FedCor
from fluqlite.bayes.gp.fedloc import FedLoc
from fluqlite.bayes.gp.pfedgp import PFedGP
from fluqlite.bayes.gp.searched_weights import SearchedWeights
from fluqlite.bayes.gp.thompson import FederatedThompson, ThompsonSearch

__all__ = ["FedCor", "FedLoc", "FederatedThompson", "PFedGP", "SearchedWeights", "ThompsonSearch"]
