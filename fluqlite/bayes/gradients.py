"""Gradients and Fisher information, gathered by the trainer without moving the weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fluqlite.bayes.buffers import buffers_in
from fluqlite.engine.messages import Message
from fluqlite.engine.party import Party
from fluqlite.engine.training.local import LocalTraining
from fluqlite.engine.training.losses import Loss, class_logits
from fluqlite.engine.training.rules import Rule, Step


@dataclass(frozen=True)
class SumGradients(Rule):
    """Adds each batch's summed gradient, or its square, to ``memory["sum"]``, and takes no step.

    Args:
        batch_size: That of the job, from which the rule knows the size of a short last batch.
        squared: Whether to add the squares.
    """

    batch_size: int
    squared: bool = False

    @staticmethod
    def memory(size: int, rows: int) -> dict[str, Tensor]:
        """The memory of a job of at most one pass over ``rows`` rows."""
        return {"sum": torch.zeros(size), "rows": torch.tensor([float(rows)])}

    def update(self, step: Step) -> None:
        rows_left = step.memory["rows"] - step.index * self.batch_size
        summed = step.gradient.mul_(rows_left.clamp_(max=self.batch_size))
        step.memory["sum"].add_(summed.square_() if self.squared else summed)


async def gradient_message(
    party: Party,
    weights: Mapping[str, Tensor],
    batch_size: int = 1024,
    steps: int | None = None,
    member: int | str = 0,
) -> Message:
    """The ``"gradient"`` of the loss summed over a party's rows, and any ``"buffers"`` after it.

    With ``steps`` the gradient is estimated, without bias, from that many batches.
    """
    rows = party.tensors()[1].shape[0]
    batches = -(-rows // batch_size)
    steps = min(steps or batches, batches)
    trained = await party.fit(
        weights,
        rule=SumGradients(batch_size),
        memory=SumGradients.memory(party.network.size, rows),
        local=_gathering(batch_size, steps),
        member=member,
    )
    gradient = trained.memory["sum"]
    if steps < batches:
        gradient = gradient * (rows / (steps * batch_size))
    return {"gradient": gradient} | buffers_in(trained.weights)


async def summed_gradient(
    party: Party,
    weights: Mapping[str, Tensor],
    batch_size: int = 1024,
    steps: int | None = None,
    member: int | str = 0,
) -> Tensor:
    """The gradient of :func:`gradient_message` alone."""
    return (await gradient_message(party, weights, batch_size, steps, member))["gradient"]


@cache
def _gathering(batch_size: int, steps: int | None = None) -> LocalTraining:
    return LocalTraining(batch_size=batch_size, momentum=0, steps=steps)


@dataclass(frozen=True)
class FisherProbe(Loss):
    """Given random signs as targets, a row's gradient has mean 0 and its Fisher information as
    covariance."""

    classification: bool

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self.classification:
            return (outputs.reshape(targets.shape) * targets).sum(dim=1)
        logits = class_logits(outputs)
        probs = logits.detach().softmax(dim=1)
        probe = probs.sqrt() * targets
        return (logits * (probe - probs * probe.sum(dim=1, keepdim=True))).sum(dim=1)


def fisher_batch_size(rows: int, batches: int, weights: Mapping[str, Tensor]) -> int:
    """The batch size that divides a federation's rows into about that many batches.

    The estimate's relative error is then about the root of 2 / ``batches``. BatchNorm needs 16.
    """
    return min(64, max(16 if "buffers" in weights else 1, rows // batches))


async def fisher_diagonal(
    party: Party, weights: Mapping[str, Tensor], batch_size: int = 8, member: int | str = 0
) -> Tensor:
    """An unbiased estimate of the Fisher information's diagonal, summed over a party's rows.

    It takes one pass and reads no label. Within a batch the rows' cross terms cancel only on
    average, so smaller batches are slower and more exact.
    """
    x, classification = party.tensors()[0], party.schema.task == "classification"
    shape = (len(x), len(party.schema.classes) if classification else 1)
    signs = party.rng("fisher", member).choice(np.array([-1, 1], np.float32), shape)
    trained = await party.fit(
        weights,
        rule=SumGradients(batch_size, squared=True),
        memory=SumGradients.memory(party.network.size, len(x)),
        loss=FisherProbe(classification),
        local=_gathering(batch_size),
        data=(x, torch.from_numpy(signs)),
        member=f"fisher {member}",
    )
    return trained.memory["sum"]
