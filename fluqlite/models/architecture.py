"""The base of the built-in models."""

from abc import ABC, abstractmethod

from torch import nn


class Architecture(ABC):
    """Settings from which a network is built. A saved model records them, and needs no code."""

    @abstractmethod
    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        """Return a new network for inputs of ``shape`` (channels first) and ``outputs`` outputs."""
