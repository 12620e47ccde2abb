"""Recognises a stack of dense layers, and binds it to the parameters of many jobs."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fluqlite.engine.dropout import StreamDropout
from fluqlite.engine.network import Network
from fluqlite.engine.training import dense_layers
from fluqlite.engine.training.dense_layers import ELEMENTWISE, OVER_FEATURES, Layer
from fluqlite.engine.training.inspection import sequential_layers

_LAYERS: dict[type, type[Layer]] = {
    nn.Linear: dense_layers.Linear,
    nn.LayerNorm: dense_layers.LayerNorm,
    nn.RMSNorm: dense_layers.LayerNorm,
    nn.PReLU: dense_layers.PReLU,
    StreamDropout: dense_layers.Dropout,
    **dict.fromkeys(ELEMENTWISE | OVER_FEATURES, dense_layers.Activation),
    nn.Mish: dense_layers.Mish,
}


@dataclass(frozen=True)
class DenseLayer:
    """A layer's name in the module, the layer itself, and the width of its input."""

    name: str
    module: nn.Module
    width: int


@dataclass(frozen=True)
class DenseStack:
    """A network that the stacked path can train. Networks with one ``signature`` train together."""

    layers: list[DenseLayer]
    signature: str

    @classmethod
    def of(cls, network: Network) -> "DenseStack | None":
        """Return the network as a dense stack, or ``None`` if it is anything else."""
        named = sequential_layers(network.module)
        if named is None or list(network.module.buffers()):
            return None
        owned = [p for _, module in named for p in module.parameters()]
        if len(owned) != len(set(owned)) or len(owned) != len(list(network.module.parameters())):
            return None  # weights that are tied, or that belong to no layer
        layers, flat = [], len(network.input_shape) == 1
        x = torch.zeros(1, math.prod(network.input_shape))
        for name, module in named:
            if type(module) is nn.Flatten and module.start_dim == 1 and module.end_dim == -1:
                flat = True
            elif type(module) is nn.Identity or (type(module) is StreamDropout and not module.p):
                continue
            elif not flat or not _is_supported(module):
                return None
            else:
                layers.append(DenseLayer(name, _for_stacking(module), x.shape[1]))
                with torch.no_grad():
                    x = module(x)
        described = [(layer.name, layer.width, _settings(layer.module)) for layer in layers]
        return cls(layers, repr((described, network.shapes)))

    def bind(self, values: Mapping[str, Tensor], gradients: Mapping[str, Tensor]) -> list[Layer]:
        """Return the layers, bound to parameters and gradients that are named as in the module."""
        bound, first = [], True
        for layer in self.layers:
            own, own_gradients = _within(values, layer.name), _within(gradients, layer.name)
            bound.append(_LAYERS[type(layer.module)](layer.module, own, own_gradients, first))
            first = first and not own_gradients
        return bound


def _is_supported(module: nn.Module) -> bool:
    if type(module) in OVER_FEATURES:
        return module.dim in (1, -1)
    if isinstance(module, nn.LayerNorm | nn.RMSNorm) and len(module.normalized_shape) != 1:
        return False
    return type(module) in _LAYERS


def _for_stacking(module: nn.Module) -> nn.Module:
    """A shallow copy that never works in place, and finds the features on axis 1."""
    module = copy.copy(module)
    for setting, value in (("inplace", False), ("dim", 1)):
        if hasattr(module, setting):
            setattr(module, setting, value)
    return module


def _settings(module: nn.Module) -> tuple[str, list[tuple[str, object]]]:
    public = [(name, value) for name, value in vars(module).items() if not name.startswith("_")]
    return type(module).__name__, public


def _within(tensors: Mapping[str, Tensor], layer: str) -> dict[str, Tensor]:
    parts = ((name.rpartition("."), tensor) for name, tensor in tensors.items())
    return {own: tensor for (owner, _, own), tensor in parts if owner == layer}
