"""SWAG: a Gaussian over the weights, fitted to the path that training took."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range, whole_number
from fluqlite.engine.batching import together
from fluqlite.engine.messages import Message, weighted_mean
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.network import weights_in
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.ensembles.members import Ensemble, stack, unstack
from fluqlite.settings import register

# At BatchNorm's usual momentum of 0.1, this leaves 0.5% of the old statistics.
_REFRESH_STEPS = 50


@register
@dataclass(frozen=True)
class SWAG(Ensemble, FedAvg):
    r"""FedAvg, whose last :math:`R` global models define a Gaussian to draw members from.

    .. math:: w = \bar w + \sqrt{s v / 2}\, \xi_1 + \sqrt{s / (2 (R - 1))}\, D \xi_2

    :math:`\bar w` and :math:`v` are the snapshots' mean and variance, the columns of :math:`D`
    their deviations from :math:`\bar w`, and :math:`\xi` is standard normal. The first half of the
    rounds is never used. The spread measures how much training still moves, which averaging over
    sites damps. There is no extra traffic, unless the network has buffers such as BatchNorm's:
    then the sites refresh those for every draw.

    Args:
        snapshots: The most global models to keep, :math:`R`.
        draws: The number of members.
        scale: Multiplies the covariance, as :math:`s`.
    """

    snapshots: int = 10
    draws: int = 20
    scale: float = 1.0
    about = About(
        name="swag",
        family="ensembles",
        paper="Maddox et al. 2019; Linsner et al. 2021",
        sends="weights, row count; at the end each draw's buffers, if any",
        status="known-answer test; the draw checked against Maddox et al.'s code",
        departures="Snapshots are the server's averages. Deviations are from their final mean.",
    )

    def __post_init__(self) -> None:
        whole_number("snapshots", self.snapshots, least=2)
        whole_number("draws", self.draws)
        in_range("scale", self.scale, least=0)

    async def start(self, server: Server) -> Message:
        weights = await super().start(server)
        return weights | {"path": weights["parameters"][None]}

    async def round(self, server: Server, state: Message) -> Message:
        weights = await super().round(server, weights_in(state))
        kept = min(self.snapshots, math.ceil(server.round / 2))
        return weights | {"path": torch.cat([state["path"], weights["parameters"][None]])[-kept:]}

    async def finish(self, server: Server, state: Message) -> Fitted:
        members = {"parameters": self.draw(state["path"], server.rng("draws"))}
        if "buffers" in state:
            members["buffers"] = state["buffers"].expand(self.draws, -1)
            members |= {
                "buffers": weighted_mean(await server.ask(self.refresh, members), "buffers")
            }
        return Fitted({"members": members})

    def draw(self, path: Tensor, rng: np.random.Generator) -> Tensor:
        """Draw a stack of parameter vectors, given the snapshots as rows."""
        mean = path.mean(dim=0)
        deviations = path - mean
        per_weight, per_snapshot = (
            torch.from_numpy(rng.standard_normal((self.draws, width), np.float32))
            for width in (len(mean), len(path))
        )
        diagonal = deviations.square().mean(dim=0).sqrt() * per_weight
        low_rank = per_snapshot @ deviations / math.sqrt(max(len(path) - 1, 1))
        return mean + math.sqrt(self.scale / 2) * (diagonal + low_rank)

    async def refresh(self, site: Site, message: Message) -> Message:
        """Site part: pass rows through each draw without moving its weights."""
        still = replace(site.local, lr=0, steps=_REFRESH_STEPS)
        draws = enumerate(unstack(message))
        passed = await together(site.fit(own, local=still, member=n) for n, own in draws)
        return {"buffers": stack(own.weights for own in passed)["buffers"], "rows": site.size}
