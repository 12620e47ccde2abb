"""Bayesian federated learning: a distribution over the weights in place of one best guess."""

from fluqlite.bayes import gp, personal
from fluqlite.bayes.gaussian import Gaussian
from fluqlite.bayes.gp import *  # noqa: F403
from fluqlite.bayes.personal import *  # noqa: F403

__all__ = ["Gaussian"]
__all__ += gp.__all__
__all__ += personal.__all__
