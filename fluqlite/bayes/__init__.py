"""Bayesian federated learning."""

from fluqlite.bayes.gaussian import Gaussian

__all__ = ["Gaussian"]
