"""Teaching one network to give the probabilities that several others give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fluqlite.engine.network import Network
from fluqlite.engine.party import Party
from fluqlite.engine.training.jobs import Trained
from fluqlite.engine.training.losses import Loss, class_logits


@dataclass(frozen=True)
class SoftLabels(Loss):
    """Cross-entropy against targets that are probabilities, shaped (rows, classes)."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(class_logits(outputs), targets, reduction="none")


def teacher_probs(network: Network, teachers: Iterable[Mapping[str, Tensor]], x: Tensor) -> Tensor:
    """Each teacher's class probabilities, shaped (teachers, rows, classes).

    Average these, never the logits: the mean of logits is surer than the teachers are together.
    """
    return torch.stack([class_logits(own).softmax(1) for own in network.outputs_of(teachers, x)])


async def distil(
    party: Party, student: Mapping[str, Tensor], probs: Any, **options: Any
) -> Trained:
    """Train from ``student`` towards ``probs`` on a party's rows: at the server, the public ones.

    Args:
        party: The server or a site. The labels of its rows are not used.
        student: The weights to start from.
        probs: The target of each row of ``party.tensors()``, shaped (rows, classes).
        options: As for ``fit``, such as ``local``, ``rule``, ``memory`` and ``member``.
    """
    x, _ = party.tensors()
    targets = torch.as_tensor(probs, dtype=torch.float32)
    if targets.shape != (wanted := (len(x), party.schema.outputs)):
        raise ValueError(f"probs must have the shape {wanted}, not {tuple(targets.shape)}.")
    return await party.fit(student, loss=SoftLabels(), data=(x, targets), **options)
