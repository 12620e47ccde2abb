"""Evidential deep learning: a network's outputs read as counts of evidence for each class."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor
from torch.nn import functional

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.checks import in_range, whole_number
from fluqlite.data.schema import Task
from fluqlite.engine.messages import Message
from fluqlite.engine.method import About
from fluqlite.engine.network import Network
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.site import Site
from fluqlite.engine.training.losses import Loss
from fluqlite.evidential.dirichlet import (
    concentration,
    dirichlet_entropy,
    expected_cross_entropy,
    predict_from_evidence,
)
from fluqlite.settings import register

Fit = Literal["cross-entropy", "squared"]


def log_evidence(outputs: Tensor) -> Tensor:
    """The outputs, a column per class. A single output speaks for class 1 and against class 0."""
    if outputs.ndim == 1 or outputs.shape[1] == 1:
        return outputs.reshape(-1, 1) * outputs.new_tensor([-1, 1])
    return outputs


@dataclass(frozen=True)
class EvidentialLoss(Loss):
    """The expected error under the Dirichlet, plus a penalty on evidence for wrong classes."""

    fit: Fit
    penalty: float

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        alpha = concentration(log_evidence(outputs))
        truth = functional.one_hot(targets, alpha.shape[1]).bool()
        if self.fit == "squared":
            total = alpha.sum(dim=1, keepdim=True)
            probs = alpha / total
            error = ((truth.double() - probs) ** 2 + probs * (1 - probs) / (total + 1)).sum(dim=1)
        else:
            error = expected_cross_entropy(alpha, targets)
        # The flat Dirichlet has the constant density (C - 1)!.
        from_flat = -dirichlet_entropy(alpha.masked_fill(truth, 1)) - math.lgamma(alpha.shape[1])
        return error + self.penalty * from_flat


@register
@dataclass(frozen=True)
class EDL(FedAvg):
    r"""FedAvg on a network whose outputs :math:`f` give a Dirichlet over the class probabilities.

    .. math:: a = 1 + e^{f}, \qquad
        \ell = \psi(a_0) - \psi(a_y) + \lambda_t\,
        \mathrm{KL}\big(\mathrm{Dir}(\tilde a) \,\|\, \mathrm{Dir}(1)\big)

    :math:`a_0 = \sum_c a_c`, and :math:`\tilde a` is :math:`a` with the true class reset to 1.
    Nothing ties the evidence to the amount of data: it is low where classes overlap, and often
    grows far from the training rows.

    Args:
        fit: ``"cross-entropy"`` as above, or ``"squared"`` for the expected squared error.
        penalty: The final value of :math:`\lambda_t`.
        ramp: The rounds over which :math:`\lambda_t` rises to it.
    """

    fit: Fit = "cross-entropy"
    penalty: float = 0.1
    ramp: int = 10
    about = About(
        name="edl",
        family="evidential",
        paper="Sensoy et al. 2018",
        sends="weights, row count",
        status="known-answer test; the loss as recalled",
        departures="Exponential evidence, not ReLU. The penalty rises by round, to 0.1, not 1.",
    )
    tasks = ("classification",)

    def __post_init__(self) -> None:
        if self.fit not in ("cross-entropy", "squared"):
            raise ValueError(f'fit must be "cross-entropy" or "squared", not {self.fit!r}.')
        in_range("penalty", self.penalty, least=0)
        whole_number("ramp", self.ramp)

    async def update(self, site: Site, message: Message) -> Message:
        """Site part: train with this round's penalty."""
        loss = EvidentialLoss(self.fit, self.penalty * min(1, site.round / self.ramp))
        return {**(await site.fit(message, loss=loss)).weights, "rows": site.size}

    def predict(self, network: Network, state: Message, x: Tensor, task: Task) -> Prediction:
        return predict_from_evidence(log_evidence(network.outputs(state, x)))
