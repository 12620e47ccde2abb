"""Normalising flows over an encoder's outputs."""

import math

import torch
from torch import Tensor, nn

_HIDDEN = 32


class ClassDensities(nn.Module):
    """Returns log p(z | c) for every class c, shaped (rows, classes).

    Each density measures z in ``unit``s from the class's own centre, then applies a masked
    autoregressive flow that is told the class. One pass serves all classes.
    """

    def __init__(self, latent: int, classes: int, layers: int, unit: float = 1.0) -> None:
        from zuko.flows import MAF  # only when needed: loading a model imports every family

        super().__init__()
        self.centres = nn.Parameter(torch.randn(classes, latent) / latent**0.5)
        self.unit = unit
        self.flow = MAF(latent, context=classes, transforms=layers, hidden_features=[_HIDDEN])

    def forward(self, z: Tensor) -> Tensor:
        classes = torch.eye(len(self.centres), device=z.device, dtype=z.dtype)
        offsets = z[:, None] / self.unit - self.centres
        return self.flow(classes).log_prob(offsets) - z.shape[1] * math.log(self.unit)
