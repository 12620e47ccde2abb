"""Federated posterior averaging."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.bayes.buffers import average_buffers, buffers_in
from fluqlite.bayes.rules import Averaged
from fluqlite.checks import in_range, whole_number
from fluqlite.data.schema import Schema
from fluqlite.engine.messages import Message, weighted_mean
from fluqlite.engine.method import About
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining
from fluqlite.settings import register


def corrected_delta(start: Tensor, samples: Tensor, shrinkage: float) -> Tensor:
    """The shrunk covariance of the samples, inverted, times ``start`` less their mean.

    The covariance is a multiple of the identity plus a matrix of low rank, so Woodbury's identity
    needs a solve only as large as the number of samples.
    """
    samples = samples.double()
    mean = samples.mean(dim=0)
    deviations, delta = samples - mean, start - mean
    inner = torch.eye(len(samples)) + shrinkage * deviations @ deviations.T
    delta -= shrinkage * deviations.T @ torch.linalg.solve(inner, deviations @ delta)
    return (delta * (1 + (len(samples) - 1) * shrinkage)).float()


@register
@dataclass(frozen=True)
class FedPA(FedAvg):
    r"""Corrects each site's update by the covariance of samples from its own posterior.

    .. math:: \Delta_k = \hat\Sigma_k^{-1} (w - \mu_k), \qquad
        \hat\Sigma_k = \rho_\ell I + (1 - \rho_\ell) S_k, \qquad
        \rho_\ell = \frac{1}{1 + (\ell - 1) \rho}

    :math:`\mu_k` and :math:`S_k` are the mean and covariance of :math:`\ell` samples, each the
    average of the iterates of one stretch of ``local`` training. The server steps along
    :math:`-\sum_k \pi_k \Delta_k`. It looks for the posterior's mode and gives no uncertainty.

    Args:
        samples: :math:`\ell`.
        shrinkage: :math:`\rho`. At 0 the covariance is ignored. The updates grow with it, by a
            factor of up to :math:`1 / \rho_\ell`, so lower ``server_lr`` to match.
        server_lr: The server's learning rate.
        warm_up: The first rounds, which are FedAvg's.
    """

    samples: int = 4
    shrinkage: float = 0.1
    server_lr: float = 1.0
    warm_up: int = 2
    about = About(
        name="fedpa",
        family="bayes",
        paper="Al-Shedivat et al. 2021",
        sends="its corrected update, row count",
        status="known-answer test; the update checked against the authors' code",
        departures="One small solve replaces their recursion, and the server has no momentum.",
    )
    tasks = ("classification", "regression")

    def __post_init__(self) -> None:
        whole_number("samples", self.samples)
        in_range("shrinkage", self.shrinkage, least=0)
        in_range("server_lr", self.server_lr, above=0)
        whole_number("warm_up", self.warm_up, least=0)

    def default_training(self, schema: Schema, rows: int) -> LocalTraining:
        return replace(super().default_training(schema, rows), epochs=1)

    async def round(self, server: Server, state: Message) -> Message:
        if server.round <= self.warm_up:
            return await super().round(server, state)
        replies = await server.ask(self.delta, state)
        parameters = state["parameters"] - self.server_lr * weighted_mean(replies, "delta")
        return {"parameters": parameters} | average_buffers(replies, server.sizes)

    async def delta(self, site: Site, message: Message) -> Message:
        """Site part: sample by averaging iterates, and return the corrected update."""
        weights, samples, memory = message, [], Averaged.memory(site.network.size)
        optimizer: Message = {}
        for number in range(self.samples):
            trained = await site.fit(
                weights, rule=Averaged(), memory=memory, optimizer=optimizer, member=number
            )
            weights, optimizer = trained.weights, trained.optimizer
            samples.append(trained.memory["mean"])
        delta = corrected_delta(message["parameters"], torch.stack(samples), self.shrinkage)
        return {"delta": delta, "rows": site.size} | buffers_in(weights)
