"""What the Gaussian processes share: their kernel, their solve and their limit on rows."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from fluqlite.randomness import stream


@cache
def _unit_kernel() -> Any:
    from gpytorch.kernels import RBFKernel

    return RBFKernel().double().initialize(lengthscale=1.0).requires_grad_(False)


def rbf(a: Tensor, b: Tensor) -> Tensor:
    r"""GPyTorch's :math:`\exp(-\|a_i - b_j\|^2 / 2)` for all pairs of rows, in double precision."""
    return _unit_kernel().forward(a.double().cpu(), b.double().cpu())


def regress(root: Tensor, targets: Tensor, cross: Tensor) -> tuple[Tensor, Tensor]:
    """A process's mean at new points, and how much of its prior variance there is explained.

    Args:
        root: The Cholesky factor of the targets' covariance, noise included: (..., n, n).
        targets: What was observed, (..., n).
        cross: Their covariance with the new points, (..., n, m).
    """
    both = torch.cat([targets.unsqueeze(-1), cross], dim=-1)
    white = torch.linalg.solve_triangular(root, both, upper=False)
    return (white[..., :1] * white[..., 1:]).sum(dim=-2), white[..., 1:].square().sum(dim=-2)


def at_most(limit: int, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The rows, or a fixed random ``limit`` of them: an exact process takes cubic time."""
    if len(y) <= limit:
        return x, y
    chosen = torch.from_numpy(stream("kept rows").permutation(len(y))[:limit])
    return x[chosen], y[chosen]
