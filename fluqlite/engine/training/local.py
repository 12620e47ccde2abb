"""How a site trains within one round."""

from dataclasses import dataclass
from typing import Literal

from fluqlite.checks import in_range, whole_number
from fluqlite.data.schema import Schema


@dataclass(frozen=True)
class LocalTraining:
    """The settings of a site's training in one round.

    Args:
        epochs: Passes over the site's rows, each in a new order. The short last batch is kept.
        batch_size: Rows per step.
        optimizer: ``"sgd"`` or ``"adam"``, with the updates of ``torch.optim``.
        lr: The learning rate in round 1.
        momentum: SGD's momentum. Adam ignores it, and uses betas of 0.9 and 0.999.
        weight_decay: Adds ``weight_decay * w`` to the gradient.
        lr_decay: Multiplies the learning rate after every round.
        steps: If given, every site takes exactly this many steps, and ``epochs`` is ignored.
    """

    epochs: int = 1
    batch_size: int = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 0.0
    lr_decay: float = 1.0
    steps: int | None = None

    def __post_init__(self) -> None:
        whole_number("epochs", self.epochs)
        whole_number("batch_size", self.batch_size)
        if self.optimizer not in ("sgd", "adam"):
            raise ValueError(f'optimizer must be "sgd" or "adam", not {self.optimizer!r}.')
        in_range("lr", self.lr, least=0)
        in_range("momentum", self.momentum, least=0, below=1)
        in_range("weight_decay", self.weight_decay, least=0)
        in_range("lr_decay", self.lr_decay, above=0, most=1)
        if self.steps is not None:
            whole_number("steps", self.steps)

    def step_count(self, rows: int) -> int:
        """The steps that a site with this many training rows takes in a round."""
        return self.steps or self.epochs * -(-rows // self.batch_size)

    def rate(self, round: int) -> float:
        """The learning rate in a round, counting from 1."""
        return self.lr * self.lr_decay ** max(round - 1, 0)


def default_training(schema: Schema, rows: int) -> LocalTraining:
    """The local training that suits this kind of data, with ``rows`` training rows in all."""
    if schema.task == "segmentation":
        return LocalTraining(batch_size=16, optimizer="adam", lr=0.003)
    lr = 0.03 if schema.task == "classification" else 0.01
    if schema.is_image:
        return LocalTraining(lr=lr, weight_decay=1e-4)
    # Like a fixed prior on the weights, the decay matters less the more rows there are.
    return LocalTraining(epochs=2, lr=lr, weight_decay=min(0.03, 50 / rows))
