"""Federated quantile regression, which gives CQR its first intervals."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fluqlite.baselines import FedAvg
from fluqlite.checks import in_range
from fluqlite.data.schema import Schema, Task
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.network import Network
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.site import Site
from fluqlite.engine.training.losses import Loss
from fluqlite.settings import register


@dataclass(frozen=True)
class Pinball(Loss):
    """The sum over outputs of the loss whose minimum is the quantile at that output's level."""

    levels: tuple[float, ...]

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors, levels = targets[:, None] - outputs, outputs.new_tensor(self.levels)
        return torch.maximum(levels * errors, (levels - 1) * errors).sum(dim=1)


@register
@dataclass(frozen=True)
class QuantileRegression(FedAvg):
    r"""FedAvg for three quantiles :math:`\tau`: :math:`\alpha / 2`, 0.5 and :math:`1 - \alpha / 2`.

    .. math:: \ell = \sum_\tau \max(\tau e_\tau,\; (\tau - 1) e_\tau), \qquad e_\tau = y - f_\tau(x)

    The model has three outputs, which are sorted so that they never cross. ``mean`` holds the
    median and ``intervals`` the other two. They have no guarantee until :class:`CQR` calibrates
    them.

    Args:
        alpha: The share of values that should lie outside the interval.
    """

    alpha: float = 0.1
    tasks = ("regression",)
    about = About(
        name="quantile-regression",
        family="conformal",
        paper="Koenker and Bassett 1978",
        sends="weights, row count",
        status="known-answer test",
        departures="One network gives all three quantiles, and is trained by FedAvg.",
    )

    def __post_init__(self) -> None:
        in_range("alpha", self.alpha, above=0, below=1)

    def outputs(self, schema: Schema) -> int:
        return 3

    async def update(self, site: Site, message: Message) -> Message:
        trained = await site.fit(message, loss=Pinball((self.alpha / 2, 0.5, 1 - self.alpha / 2)))
        return {**trained.weights, "rows": site.size}

    def predict(self, network: Network, state: Message, x: Tensor, task: Task) -> Prediction:
        quantiles = network.outputs(state, x).double().sort(dim=1).values.numpy()
        return Prediction(mean=quantiles[:, 1], intervals=quantiles[:, ::2])
