"""SCAFFOLD."""

from dataclasses import dataclass

import torch

from fluqlite.checks import in_range
from fluqlite.engine.messages import Message
from fluqlite.engine.method import ALL_TASKS, About, Method
from fluqlite.engine.network import average_weights
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.rules import Rule, Step
from fluqlite.settings import register


@dataclass(frozen=True)
class Corrected(Rule):
    """Descends the gradient plus ``memory["correction"]``, and sums the uncorrected gradients."""

    def update(self, step: Step) -> None:
        step.memory["gradients"].add_(step.gradient)
        step.descend(step.gradient.add_(step.memory["correction"]))


@register
@dataclass(frozen=True)
class Scaffold(Method):
    r"""Corrects each site's drift with control variates.

    A site remembers :math:`c_k`, its mean gradient in the last round that it took part in, and
    the server keeps :math:`c = \sum_k \pi_k c_k`. Every local step descends

    .. math:: \nabla F_k(v) - c_k + c .

    Args:
        server_lr: The share of the average change that the server applies.
    """

    server_lr: float = 1.0
    about = About(
        name="scaffold",
        family="baselines",
        paper="Karimireddy et al. 2020",
        sends="weights, change in mean gradient, row count",
        status="known-answer test",
        departures=(
            "Sites are weighted by size. The control is the mean gradient along the path, which "
            "is the paper's option II under plain SGD and stays valid under momentum or Adam."
        ),
    )
    tasks = ALL_TASKS

    def __post_init__(self) -> None:
        in_range("server_lr", self.server_lr, above=0)

    async def start(self, server: Server) -> Message:
        return {**server.network.initial_weights(), "control": torch.zeros(server.network.size)}

    async def round(self, server: Server, state: Message) -> Message:
        replies = await server.ask(self.update, state)
        average, total = average_weights(replies), sum(server.sizes.values())
        change = sum(r["rows"] / total * r["control_change"] for r in replies.values())
        parameters = state["parameters"].lerp(average["parameters"], self.server_lr)
        return {**average, "parameters": parameters, "control": state["control"] + change}

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train with corrected gradients, and renew the site's control."""
        zeros = torch.zeros_like(message["control"])
        old = site.state.get("control", zeros)
        memory = {"correction": message["control"] - old, "gradients": zeros}
        trained = await site.fit(message, rule=Corrected(), memory=memory)
        new = site.state["control"] = trained.memory["gradients"] / trained.steps
        return {**trained.weights, "control_change": new - old, "rows": site.size}
