"""Bayesian methods that give each site a posterior of its own."""

from fluqlite.bayes.personal.fedpop import FedPop
from fluqlite.bayes.personal.metavd import MetaVD
from fluqlite.bayes.personal.pfedbayes import PFedBayes
from fluqlite.bayes.personal.umpfssl import UMPFSSL

__all__ = ["UMPFSSL", "FedPop", "MetaVD", "PFedBayes"]
