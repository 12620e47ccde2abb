"""The two ends of the scale: every site by itself, and all rows in one place."""

from dataclasses import dataclass

from torch import Tensor

from fluqlite.data.schema import Task
from fluqlite.engine.messages import Message
from fluqlite.engine.method import ALL_TASKS, About, Fitted, Method
from fluqlite.engine.network import Network
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.settings import register


@dataclass(frozen=True)
class TrainsAlone(Method):
    """Each site trains on from where it stopped, optimiser included, and sends nothing."""

    tasks = ALL_TASKS

    async def start(self, server: Server) -> Message:
        return {}

    async def round(self, server: Server, state: Message) -> Message:
        await server.ask(self.go_on)
        return state

    async def go_on(self, site: Site, message: Message) -> Message:
        """Site part: one more round of training."""
        optimizer = site.state.get("optimizer", {})
        trained = await site.fit(self.hand_over(site, message), optimizer=optimizer)
        site.state.update(weights=trained.weights, optimizer=trained.optimizer)
        return {}

    def hand_over(self, site: Site, message: Message) -> Message:
        """Site part: the site's weights."""
        return site.state.get("weights") or site.network.initial_weights()


@register
@dataclass(frozen=True)
class LocalOnly(TrainsAlone):
    r"""Every site trains its own model, :math:`w_k \approx \arg\min_v F_k(v)`.

    The models are collected once, at the end. With no site named, the prediction is their mean.
    """

    about = About(
        name="local-only",
        family="baselines",
        paper="",
        sends="its final weights, once",
        status="known-answer test",
        departures="Inputs are scaled by the federation's statistics, as for every other method.",
    )

    async def finish(self, server: Server, state: Message) -> Fitted:
        models = await server.ask(self.hand_over)
        return Fitted({"members": models}, models)

    def predict(self, network: Network, state: Message, x: Tensor, task: Task) -> Prediction:
        if "parameters" in state:
            return super().predict(network, state, x, task)
        outputs = network.outputs_of(state["members"].values(), x)
        return Prediction.from_member_outputs(outputs, task)


@register
@dataclass(frozen=True)
class Pooled(TrainsAlone):
    r"""One model on all training rows, :math:`w \approx \arg\min_v \sum_k \pi_k F_k(v)`.

    This is what federated learning tries to match. It moves every row, so it exists in
    simulation only, and its ledger does not count the rows.
    """

    about = About(
        name="pooled",
        family="baselines",
        paper="",
        sends="every row (simulation only)",
        status="known-answer test",
    )
    pools_rows = True

    async def finish(self, server: Server, state: Message) -> Fitted:
        (weights,) = (await server.ask(self.hand_over)).values()
        return Fitted(weights)
