"""Methods whose every step is taken at the server, on gradients that the sites send."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fluqlite.bayes.buffers import average_buffers, buffers_in
from fluqlite.bayes.gradients import gradient_message
from fluqlite.bayes.posterior import PosteriorMethod
from fluqlite.checks import whole_number
from fluqlite.engine.messages import Message
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site


def sum_of_gradients(replies: Mapping[str, Message]) -> Tensor:
    """The sum of the replies' entries ``"gradient"``."""
    return torch.stack([reply["gradient"] for reply in replies.values()]).sum(dim=0)


@dataclass(frozen=True, kw_only=True)
class Lockstep(PosteriorMethod):
    """The sites never move the weights, so they cannot drift apart; each step costs an exchange.

    A site estimates its gradient from ``local.steps`` batches, or without them from all its rows.

    Args:
        exchanges: The steps in a round.
    """

    exchanges: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("exchanges", self.exchanges)

    async def round(self, server: Server, state: Message) -> Message:
        for _ in range(self.exchanges):
            state = state | await self.step(server, state)
        return state

    @abstractmethod
    async def step(self, server: Server, state: Message) -> Message:
        """Make one exchange, and return the entries of the state that change."""

    async def total_gradient(
        self, server: Server, parameters: Tensor, state: Message
    ) -> tuple[Tensor, Message]:
        """The gradient of the loss summed over all sites' rows, and the new buffers.

        If only S of the K sites answer, their sum is scaled by K / S.
        """
        replies = await server.ask(self.gradient, {"parameters": parameters} | buffers_in(state))
        total = sum_of_gradients(replies)
        return total * (len(server.sites) / len(replies)), average_buffers(replies, server.sizes)

    async def gradient(self, site: Site, message: Message) -> Message:
        """Site part: the gradient of the loss summed over its rows."""
        return await gradient_message(site, message, site.local.batch_size, site.local.steps)
