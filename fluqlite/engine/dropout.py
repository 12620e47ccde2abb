"""Dropout that draws from a job's own stream, not from torch's global generator."""

import numpy as np
import torch
from torch import Tensor, nn

from fluqlite.engine.training.inspection import sequential_layers

_LEVELS = 1 << 16


def draw_kept(rng: np.random.Generator, rows: int, width: int, p: float) -> np.ndarray:
    """Draw a byte per unit, 1 if it is kept. Rows drawn together equal rows drawn one by one."""
    words = rng.bit_generator.random_raw((rows, -(-width // 4)))
    return (words.view(np.uint16)[:, :width] >= min(round(p * _LEVELS), _LEVELS - 1)).view(np.uint8)


def to_mask(kept: Tensor, p: float) -> Tensor:
    """Return 0 for each dropped unit and ``1 / (1 - p)`` for each kept one."""
    return kept.float().mul_(1 / (1 - p) if p < 1 else 0.0)


class StreamDropout(nn.Dropout):
    """Stands in for ``nn.Dropout``, or for ``nn.Dropout2d`` if it drops whole channels."""

    def __init__(self, p: float, whole_channels: bool) -> None:
        super().__init__(p)
        self.whole_channels = whole_channels
        self.across_rows = False
        self.rng: np.random.Generator | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p:
            return input
        if self.rng is None:
            raise RuntimeError("This dropout layer is in training mode but has no random stream.")
        shape = input.shape[:2] + (1,) * (input.ndim - 2) if self.whole_channels else input.shape
        rows = 1 if self.across_rows else shape[0]
        kept = torch.from_numpy(draw_kept(self.rng, rows, torch.Size(shape[1:]).numel(), self.p))
        return input * to_mask(kept.to(input.device), self.p).view(rows, *shape[1:])


def replace_dropout(module: nn.Module) -> None:
    """Replace the dropout layers inside ``module`` by ones that draw from streams."""
    for parent in list(module.modules()):
        # Unlike named_children(), _modules lists a layer again where it is used again.
        for name, child in list(parent._modules.items()):
            if isinstance(child, nn.Dropout | nn.Dropout2d) and (
                type(child) in (nn.Dropout, nn.Dropout2d)
            ):
                setattr(parent, name, StreamDropout(child.p, type(child) is nn.Dropout2d))


def has_dropout(module: nn.Module) -> bool:
    """Whether some layer inside ``module`` drops units by drawing from a stream."""
    return any(isinstance(layer, StreamDropout) and layer.p for layer in module.modules())


def split_at_dropout(module: nn.Module) -> tuple[nn.Module, nn.Module]:
    """Return the layers before the first dropout, which many passes can share, and the rest."""
    layers = [layer for _, layer in sequential_layers(module) or [("", module)]]
    first = next((place for place, layer in enumerate(layers) if has_dropout(layer)), 0)
    return nn.Sequential(*layers[:first]), nn.Sequential(*layers[first:])
