"""FedAdam."""

from dataclasses import dataclass

import torch

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.network import weights_in
from fluqlite.engine.server import Server
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class FedAdam(FedAvg):
    r"""The server feeds the average change :math:`\Delta` to Adam, without bias correction.

    .. math::
        m \leftarrow \beta_1 m + (1 - \beta_1) \Delta, \quad
        v \leftarrow \beta_2 v + (1 - \beta_2) \Delta^2, \quad
        w \leftarrow w + \eta \frac{m}{\sqrt{v} + \tau}

    It starts from :math:`m = 0` and :math:`v = \tau^2`. Buffers are averaged as in FedAvg.

    Args:
        server_lr: The server's rate :math:`\eta`.
        beta1: The decay of :math:`m`.
        beta2: The decay of :math:`v`.
        tau: Changes much smaller than this are not scaled up.
    """

    server_lr: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3
    about = About(
        name="fedadam",
        family="baselines",
        paper="Reddi et al. 2021",
        sends="weights, row count",
        status="known-answer test",
    )

    def __post_init__(self) -> None:
        in_range("server_lr", self.server_lr, above=0)
        in_range("beta1", self.beta1, least=0, below=1)
        in_range("beta2", self.beta2, least=0, below=1)
        in_range("tau", self.tau, above=0)

    async def start(self, server: Server) -> Message:
        zeros = torch.zeros(server.network.size)
        return {**server.network.initial_weights(), "m": zeros, "v": zeros + self.tau**2}

    async def round(self, server: Server, state: Message) -> Message:
        average = await super().round(server, weights_in(state))
        change = average["parameters"] - state["parameters"]
        m = self.beta1 * state["m"] + (1 - self.beta1) * change
        v = self.beta2 * state["v"] + (1 - self.beta2) * change**2
        parameters = state["parameters"] + self.server_lr * m / (v.sqrt() + self.tau)
        return {**average, "parameters": parameters, "m": m, "v": v}
