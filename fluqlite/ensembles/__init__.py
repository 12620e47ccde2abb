"""Methods that read model uncertainty from the disagreement of several networks."""

from fluqlite.ensembles.global_models import GlobalEnsemble
from fluqlite.ensembles.mc_dropout import MCDropout

__all__ = ["GlobalEnsemble", "MCDropout"]
