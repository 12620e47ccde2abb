"""Sites that run Langevin chains alone, and speak once at the end."""

from dataclasses import dataclass

import torch

from fluqlite.bayes.buffers import buffers_in
from fluqlite.bayes.chain import after_burn_in, new_record, recorded
from fluqlite.bayes.langevin import Langevin, langevin_training
from fluqlite.bayes.posterior import PosteriorMethod
from fluqlite.checks import in_range, whole_number
from fluqlite.data.schema import Schema
from fluqlite.engine.batching import together
from fluqlite.engine.messages import Message
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining


@dataclass(frozen=True, kw_only=True)
class SiteChains(PosteriorMethod):
    """Each round lengthens every site's chains and adds a draw from each. No weights travel.

    Args:
        chains: The chains at each site. All start from the run's initial weights.
        burn_in: The share of the rounds whose draws are dropped.
    """

    chains: int = 2
    burn_in: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("chains", self.chains)
        in_range("burn_in", self.burn_in, least=0, below=1)

    def default_training(self, schema: Schema, rows: int) -> LocalTraining:
        return langevin_training(schema, steps=40)

    def prior_share(self, server: Server) -> float:
        """The power of the prior in each site's target."""
        return 1.0

    async def round(self, server: Server, state: Message) -> Message:
        await server.ask(self.advance, {"share": self.prior_share(server)})
        return state

    async def collect(self, server: Server) -> dict[str, Message]:
        """Ask every site for its ``"draws"``, and its ``"buffers"`` if there are any."""
        return await server.ask(self.send_draws, {"share": self.prior_share(server)})

    async def advance(self, site: Site, message: Message) -> Message:
        """Site part: take one round of Langevin steps in each chain."""
        start = site.network.initial_weights()
        buffers = buffers_in(start | site.state)
        positions = site.state.get("positions", start["parameters"].expand(self.chains, -1))
        prior = self.prior(site) ** message["share"]
        memory = Langevin.memory(prior, site.size * self.likelihood_weight(site))
        runs = await together(
            site.fit({"parameters": position} | buffers, rule=Langevin(), memory=memory, member=n)
            for n, position in enumerate(positions)
        )
        positions = torch.stack([run.weights["parameters"] for run in runs])
        if not positions.isfinite().all():
            raise FloatingPointError(
                "A chain diverged. Check the data, or lower the learning rate."
            )
        record = site.state.get("record", new_record())
        site.state["record"] = recorded(record, positions, self._per_chain, self.burn_in)
        site.state |= {"positions": positions} | buffers_in(runs[0].weights)
        return {}

    async def send_draws(self, site: Site, message: Message) -> Message:
        """Site part: the draws after the burn-in, oldest first."""
        if "record" not in site.state:
            await self.advance(site, message)
        draws = after_burn_in(site.state["record"], self._per_chain, self.burn_in)
        return {"draws": draws.flatten(0, 1)[-self.draws :]} | buffers_in(site.state)

    @property
    def _per_chain(self) -> int:
        return -(-self.draws // self.chains)
