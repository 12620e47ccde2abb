"""Federated learning with an online Laplace approximation."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fluqlite.bayes.buffers import buffers_in
from fluqlite.bayes.gaussian import Gaussian
from fluqlite.bayes.gradients import fisher_batch_size, fisher_diagonal
from fluqlite.bayes.posterior import PosteriorMethod, gaussian_state, without_decay
from fluqlite.bayes.predictive import predict_linearised
from fluqlite.bayes.rules import UnderPrior
from fluqlite.checks import in_range
from fluqlite.data.schema import Schema, Task
from fluqlite.engine.messages import Message, weighted_mean
from fluqlite.engine.method import About, Fitted
from fluqlite.engine.network import Network, average_weights, weights_in
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.server import Server
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining
from fluqlite.engine.training.rules import Step
from fluqlite.settings import register

_FISHER_BATCHES = 512
_UNIMPORTANT = 1e-12


@dataclass(frozen=True)
class Accumulating(UnderPrior):
    """Also adds the squared gradient of the loss alone to ``memory["importance"]``."""

    def update(self, step: Step) -> None:
        step.memory["importance"].addcmul_(step.gradient * step.memory["share"], step.gradient)
        super().update(step)


def merge(replies: Mapping[str, Message]) -> Message:
    """Average each weight by rows times importance; where none has any, by rows alone."""
    weighted = {
        name: reply | {"product": reply["importance"] * reply["parameters"]}
        for name, reply in replies.items()
    }
    importance, plain = weighted_mean(replies, "importance"), average_weights(replies)
    product = weighted_mean(weighted, "product") + _UNIMPORTANT * plain["parameters"]
    return plain | {"parameters": product / (importance + _UNIMPORTANT), "importance": importance}


@register
@dataclass(frozen=True, kw_only=True)
class FOLA(PosteriorMethod):
    r"""Averages each weight by how much it matters to each site, then adds a Laplace posterior.

    .. math:: w_k \approx \arg\min_v F_k(v) + \frac{\lambda}{2t} \sum_j \Omega_j (v_j - w_j)^2,
        \qquad w \leftarrow \frac{\sum_k \pi_k \Omega_k w_k}{\sum_k \pi_k \Omega_k}

    In round t, :math:`\Omega_k` is the shared importance :math:`\Omega` plus the squared gradients
    that the site met. Importance is only relative, so after the last round the sites send the
    Fisher information's diagonal, and predictions use the linearised network under that Gaussian.

    Args:
        strength: :math:`\lambda`.
    """

    strength: float = 1.0
    about = About(
        name="fola",
        family="bayes",
        paper="Liu et al. 2023",
        sends="weights, importances, row count; at the end the Fisher diagonal",
        status="known-answer test; checked against the authors' code",
        departures="The prior and the Laplace predictive are added, and gradients are not clipped. "
        "The penalty acts here; the authors' script computes it on detached weights.",
    )
    can_follow = True

    def __post_init__(self) -> None:
        super().__post_init__()
        in_range("strength", self.strength, least=0)

    def default_training(self, schema: Schema, rows: int) -> LocalTraining:
        return without_decay(super().default_training(schema, rows))

    async def start(self, server: Server) -> Message:
        return self.first_weights(server) | {"importance": torch.zeros(server.network.size)}

    async def round(self, server: Server, state: Message) -> Message:
        told: Message = {"all_rows": sum(server.sizes.values())}
        if server.earlier:
            told["prior"] = self.prior(server).message()
        return merge(await server.ask(self.update, state | told))

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train near the global weights, and gather importance on the way."""
        local, importance = without_decay(site.local), message["importance"]
        prior = Gaussian.from_message(message["prior"]) if "prior" in message else self.prior(site)
        pull = importance * (self.strength / site.round)
        penalty = Gaussian(pull, pull * message["parameters"])
        penalty *= prior ** (1 / (message["all_rows"] * self.likelihood_weight(site)))
        share = torch.tensor([1 / -(-site.size // local.batch_size)])  # of an epoch, per step
        memory = UnderPrior.memory(penalty, 1, local.lr) | {
            "importance": importance,
            "share": share,
        }
        trained = await site.fit(message, rule=Accumulating(), memory=memory, local=local)
        return trained.weights | {"importance": trained.memory["importance"], "rows": site.size}

    async def finish(self, server: Server, state: Message) -> Fitted:
        rows = fisher_batch_size(sum(server.sizes.values()), _FISHER_BATCHES, state)
        replies = await server.ask(self.fisher, weights_in(state) | {"batch_size": rows})
        fisher = sum(reply["fisher"] for reply in replies.values())
        precision = self.prior(server).precision + self.likelihood_weight(server) * fisher
        q = Gaussian(precision, precision * state["parameters"])
        return Fitted(gaussian_state(q) | buffers_in(state))

    async def fisher(self, site: Site, message: Message) -> Message:
        """Site part: the diagonal of the Fisher information, summed over its rows."""
        return {"fisher": await fisher_diagonal(site, message, message["batch_size"])}

    def predict(self, network: Network, state: Message, x: Tensor, task: Task) -> Prediction:
        q = Gaussian.from_message(state)
        return predict_linearised(network, q, self.draws, state, x, task, self.noise)
