"""Models that say in a single pass how unfamiliar a row is."""

from fluqlite.evidential.duq import DUQ
from fluqlite.evidential.edl import EDL
from fluqlite.evidential.fedpn import FedPN, routes
from fluqlite.evidential.posterior_networks import NatPN, PostNet
from fluqlite.evidential.sngp import SNGP

__all__ = ["DUQ", "EDL", "SNGP", "FedPN", "NatPN", "PostNet", "routes"]
