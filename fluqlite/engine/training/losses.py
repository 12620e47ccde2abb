"""Losses. Each gives one value per row, and the trainer takes the mean over a batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fluqlite.data.schema import Task


class Loss(ABC):
    """A loss that treats rows independently. Make it a frozen dataclass: jobs whose losses are
    equal train together."""

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each row, shaped (rows,)."""


def class_logits(outputs: Tensor) -> Tensor:
    """Return logits shaped (rows, classes). A single logit is that of class 1 against class 0."""
    if outputs.ndim == 1:
        outputs = outputs[:, None]
    if outputs.shape[1] > 1:
        return outputs
    return torch.cat([torch.zeros_like(outputs), outputs], dim=1)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The negative log probability of the true class."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(class_logits(outputs), targets, reduction="none")


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error: the negative log likelihood under noise of variance 1."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return 0.5 * (outputs.reshape(targets.shape) - targets) ** 2


@dataclass(frozen=True)
class MaskLoss(Loss):
    """Mean cross-entropy per pixel plus soft Dice loss, which keeps small lesions in view."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits, masks = outputs.flatten(1), targets.flatten(1)
        entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        probs = logits.sigmoid()
        dice = (2 * (probs * masks).sum(1) + 1) / (probs.sum(1) + masks.sum(1) + 1)
        return entropy.mean(1) + 1 - dice


TASK_LOSSES: dict[Task, Loss] = {
    "classification": CrossEntropy(),
    "regression": SquaredError(),
    "segmentation": MaskLoss(),
}
