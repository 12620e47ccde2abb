"""Rewrites of a convolutional ``nn.Sequential`` that compute the same function with less work."""

from torch import nn

from fluqlite.engine.training.inspection import sequential_layers


def speed_up_convolutions(module: nn.Module) -> nn.Module:
    """Return a module that shares ``module``'s layers, with pooling moved before ReLU.

    The maximum commutes with ReLU, which then sees a quarter of the values.
    """
    named = sequential_layers(module)
    if named is None:
        return module
    layers = [layer for _, layer in named]
    for index in range(len(layers) - 1):
        if type(layers[index]) is nn.ReLU and type(layers[index + 1]) is nn.MaxPool2d:
            layers[index : index + 2] = layers[index + 1], nn.ReLU()
    return nn.Sequential(*layers)
