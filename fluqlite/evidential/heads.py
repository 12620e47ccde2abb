"""Replaces the last layer of any model by a head that knows how far a row is from the data."""

from collections import OrderedDict
from dataclasses import dataclass

from torch import Tensor, nn

from fluqlite.baselines.fedavg import FedAvg
from fluqlite.data.schema import Schema
from fluqlite.engine.messages import Message
from fluqlite.engine.network import Network, last_linear_layer
from fluqlite.engine.training.inspection import sequential_layers


class _OneVectorPerRow(nn.Module):
    """Undoes a ``.squeeze()`` or ``.view(-1)`` that a module applies after its last layer."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x).reshape(len(x), -1)


def without_last_layer(module: nn.Module, schema: Schema) -> tuple[nn.Module, int]:
    """Return the module with its last linear layer taken out, and the width that it then gives."""
    encoder = nn.Sequential(module)
    name = last_linear_layer(encoder, schema.model_shape)
    width = encoder.get_submodule(name).in_features
    owner, _, own = name.rpartition(".")
    setattr(encoder.get_submodule(owner), own, nn.Identity())
    layers = sequential_layers(encoder)
    assert isinstance(width, int)
    return encoder if layers and layers[-1][0] == name else _OneVectorPerRow(encoder), width


def with_head(encoder: nn.Module, head: nn.Module) -> nn.Module:
    """The two in a chain, under the names ``encoder`` and ``head``."""
    return nn.Sequential(OrderedDict(encoder=encoder, head=head))


@dataclass(frozen=True)
class SinglePass(FedAvg):
    """FedAvg on a module that has an ``encoder`` and a ``head``."""

    tasks = ("classification",)

    def features(self, network: Network, state: Message, x: Tensor) -> Tensor:
        """What the head sees."""
        return network.features(state, x, layer="head")
