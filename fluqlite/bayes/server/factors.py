"""A posterior that is the prior times one Gaussian factor per site."""

from abc import abstractmethod
from dataclasses import dataclass

import torch

from fluqlite.bayes.buffers import average_buffers, buffers_in
from fluqlite.bayes.gaussian import Gaussian
from fluqlite.bayes.posterior import PosteriorMethod, gaussian_state
from fluqlite.checks import in_range
from fluqlite.engine.messages import Message
from fluqlite.engine.method import Fitted
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site


@dataclass(frozen=True, kw_only=True)
class SiteFactors(PosteriorMethod):
    """Each site divides out its own factor, puts its likelihood in its place, and refits.

    Args:
        damping: The share of each site's proposed change that is applied. By default, one over
            the number of sites in the round; the spreads then need about 3 K rounds to settle.
    """

    damping: float | None = None
    can_follow = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.damping is not None:
            in_range("damping", self.damping, above=0, most=1)

    async def start(self, server: Server) -> Message:
        return self.prior(server).message() | self.first_weights(server)

    async def round(self, server: Server, state: Message) -> Message:
        damping = self.damping or 1 / len(server.selected)
        told = {"damping": damping, "all_rows": sum(server.sizes.values())}
        replies = await server.ask(self.update, state | told)
        q = Gaussian.from_message(state)
        for reply in replies.values():
            q *= Gaussian.from_message(reply)
        return q.message() | average_buffers(replies, server.sizes)

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: the damped change of its factor."""
        q = Gaussian.from_message(message)
        factor = Gaussian.from_message(site.state) if "shift" in site.state else q**0
        cavity = q / factor
        # Only the first message has weights: a network cannot start from the prior's mean of 0.
        start = Gaussian.from_moments(message.get("parameters", q.mean), message.get("std", q.std))
        tilted, buffers = await self.refit(site, message, start, cavity)
        # Noise must not give a factor negative precision, which could leave a cavity improper.
        precision = torch.maximum(tilted.precision, cavity.precision)
        change = (Gaussian(precision, precision * tilted.mean) / q) ** message["damping"]
        site.state |= (factor * change).message()
        return change.message() | buffers

    @abstractmethod
    async def refit(
        self, site: Site, message: Message, start: Gaussian, cavity: Gaussian
    ) -> tuple[Gaussian, Message]:
        """A Gaussian close to the cavity times the site's likelihood, and the new buffers."""

    async def finish(self, server: Server, state: Message) -> Fitted:
        q = Gaussian.from_message(state)
        if "parameters" in state:
            q = Gaussian.from_moments(state["parameters"], q.std)
        return Fitted(gaussian_state(q) | buffers_in(state))
