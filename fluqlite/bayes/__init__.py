"""Bayesian federated learning: a distribution over the weights in place of one best guess."""

from fluqlite.bayes import gp, inference, personal, server
from fluqlite.bayes.gaussian import Gaussian
from fluqlite.bayes.gp import *  # noqa: F403
from fluqlite.bayes.inference import *  # noqa: F403
from fluqlite.bayes.personal import *  # noqa: F403
from fluqlite.bayes.posterior import posterior_draws
from fluqlite.bayes.server import *  # noqa: F403

__all__ = ["Gaussian", "posterior_draws"]
__all__ += inference.__all__
__all__ += server.__all__
__all__ += personal.__all__
__all__ += gp.__all__
