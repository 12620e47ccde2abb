"""Dense networks for tables."""

import math
from dataclasses import dataclass

from torch import nn

from fluqlite.checks import in_range, whole_number
from fluqlite.models.architecture import Architecture
from fluqlite.settings import register


def dense_layers(inputs: int, hidden: tuple[int, ...], outputs: int, dropout: float) -> list:
    """Return linear layers with ReLU, and dropout if any, between them."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        if dropout:
            layers.append(nn.Dropout(dropout))
        inputs = width
    return [*layers, nn.Linear(inputs, outputs)]


@register
@dataclass(frozen=True)
class MLP(Architecture):
    """A multilayer perceptron with ReLU activations.

    Args:
        hidden: The width of each hidden layer.
        dropout: The share of hidden units dropped in training.
    """

    hidden: tuple[int, ...] = (64, 32)
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for width in self.hidden:
            whole_number("Each width in hidden", width)
        in_range("dropout", self.dropout, least=0, below=1)

    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        layers = dense_layers(math.prod(shape), self.hidden, outputs, self.dropout)
        return nn.Sequential(*([nn.Flatten()] if len(shape) > 1 else []), *layers)


@register
@dataclass(frozen=True)
class LogisticRegression(Architecture):
    """One linear layer: logistic regression for classes, linear regression for numbers."""

    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        return MLP(hidden=()).build(shape, outputs)
