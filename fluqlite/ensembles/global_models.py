"""A deep ensemble whose every member is a federated model."""

from dataclasses import dataclass

from fluqlite.checks import whole_number
from fluqlite.engine.batching import together
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.network import average_weights
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.ensembles.members import Ensemble, independent_starts, stack, unstack
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class GlobalEnsemble(Ensemble):
    r"""FedAvg on :math:`M` models side by side, each with its own start and order of rows.

    .. math:: w^{(m)} \leftarrow \sum_k \pi_k w^{(m)}_k, \qquad
        p(y \mid x) = \frac{1}{M} \sum_m p(y \mid x, w^{(m)})

    Weights are averaged over sites, never over members. A round costs :math:`M` times FedAvg's
    traffic and arithmetic. With one member this is FedAvg.

    Args:
        members: The number of models, :math:`M`.
    """

    members: int = 5
    about = About(
        name="global-ensemble",
        family="ensembles",
        paper="Lakshminarayanan et al. 2017; Linsner et al. 2021",
        sends="every member's weights, row count",
        status="known-answer test",
        departures="No adversarial training. In regression the members give a mean but no noise.",
    )

    def __post_init__(self) -> None:
        whole_number("members", self.members)

    async def start(self, server: Server) -> Message:
        return independent_starts(server.network, self.members)

    async def round(self, server: Server, state: Message) -> Message:
        return average_weights(await server.ask(self.update, state))

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train every member, as one batch of jobs."""
        members = enumerate(unstack(message))
        trained = await together(site.fit(weights, member=number) for number, weights in members)
        return {**stack(own.weights for own in trained), "rows": site.size}
