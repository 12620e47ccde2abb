"""Federated averaging."""

from dataclasses import dataclass

from fluqlite.engine.messages import Message
from fluqlite.engine.method import ALL_TASKS, About, Method
from fluqlite.engine.network import average_weights
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class FedAvg(Method):
    r"""Each site trains the global model on its rows, and the server averages the results.

    .. math:: w \leftarrow \sum_k \pi_k w_k, \qquad \pi_k = n_k / N

    The sum, and :math:`N`, run over the sites that replied in this round.
    """

    about = About(
        name="fedavg",
        family="baselines",
        paper="McMahan et al. 2017",
        sends="weights, row count",
        status="known-answer test",
    )
    tasks = ALL_TASKS

    async def round(self, server: Server, state: Message) -> Message:
        return average_weights(await server.ask(self.update, state))

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train from the global weights."""
        trained = await site.fit(message)
        return {**trained.weights, "rows": site.size}
