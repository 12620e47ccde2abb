r"""Gaussian-process classification by Pólya-Gamma augmentation, over a binary tree of classes.

At a node, a row's label is :math:`\kappa = \pm 1/2`. Given one auxiliary :math:`\omega` per row,
the posterior is that of regression on :math:`\kappa / \omega` with noise variance :math:`1/\omega`.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from fluqlite.bayes.gp.kernels import regress

_SERIES_TERMS = 32
_JITTER = 1e-6
_POINTS, _WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(32))


@cache
def class_tree(classes: int) -> Tensor:
    """A balanced tree, as (nodes, classes): -1 or 1 for a class's side, 0 if it is not there."""
    nodes, spans = [], [(0, classes)]
    for low, high in spans:
        if high - low > 1:
            middle, node = (low + high) // 2, torch.zeros(classes, dtype=torch.float64)
            node[low:middle], node[middle:high] = -1, 1
            nodes.append(node)
            spans += [(low, middle), (middle, high)]
    return torch.stack(nodes)


def polya_gamma_mean(tilt: Tensor) -> Tensor:
    """The mean of PG(1, tilt)."""
    tilt = tilt.abs().clamp(min=1e-6)
    return (tilt / 2).tanh() / (2 * tilt)


def polya_gamma(tilt: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw PG(1, tilt) from its series of exponentials, with the tail replaced by its mean."""
    halves = torch.arange(_SERIES_TERMS) + 0.5
    weights = 1 / (2 * torch.pi**2 * halves**2 + tilt[:, None] ** 2 / 2)
    exponentials = torch.from_numpy(rng.standard_exponential(tuple(weights.shape)))
    return polya_gamma_mean(tilt) + (weights * (exponentials - 1)).sum(dim=1)


def _root(gram: Tensor, scale: Tensor) -> Tensor:
    """Factor the covariance of the regression targets times ``scale``, the root of omega."""
    return torch.linalg.cholesky(
        scale[..., None] * gram * scale[..., None, :] + torch.eye(len(gram))
    )


def latent(
    gram: Tensor, cross: Tensor, prior: float, kappa: Tensor, omega: Tensor
) -> tuple[Tensor, Tensor]:
    """The latent mean and variance at new points. Rows with kappa and omega 0 are ignored."""
    scale = omega.sqrt()
    targets = kappa / scale.clamp(min=1e-12)
    mean, explained = regress(_root(gram, scale), targets, scale[..., None] * cross)
    return mean, (prior - explained).clamp(min=1e-12)


@torch.no_grad()
def expected_omega(gram: Tensor, prior: float, kappa: Tensor, iterations: int) -> Tensor:
    """Approach omega's mean-field value, for all nodes at once and without random numbers."""
    omega = (kappa != 0) * polya_gamma_mean(kappa.new_tensor(prior**0.5))
    for _ in range(iterations):
        mean, variance = latent(gram, gram, prior, kappa, omega)
        omega = (kappa != 0) * polya_gamma_mean((mean**2 + variance).sqrt())
    return omega


def gibbs(gram: Tensor, kappa: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
    """Draw omega for one node, shaped (draws, rows), after as many sweeps that are discarded."""
    prior_root = torch.linalg.cholesky(gram + _JITTER * gram.diagonal().diag())
    omega, kept = torch.full_like(kappa, 0.25), []
    for _ in range(2 * draws):
        normal, noise = torch.from_numpy(rng.standard_normal((2, len(kappa))))
        scale, from_prior = omega.sqrt(), prior_root @ normal
        # A prior draw, moved by regression on what it leaves unexplained, is a posterior draw.
        unexplained = kappa / scale - scale * from_prior - noise
        solved = torch.cholesky_solve(unexplained[:, None], _root(gram, scale))[:, 0]
        omega = polya_gamma(from_prior + gram @ (scale * solved), rng)
        kept.append(omega)
    return torch.stack(kept[draws:])


def sigmoid_moments(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The expected sigmoid of a Gaussian and its expected entropy, by Gauss-Hermite quadrature."""
    probs = (mean[..., None] + variance.sqrt()[..., None] * _POINTS).sigmoid()
    entropy = torch.special.entr(probs.detach()) + torch.special.entr(1 - probs.detach())
    shares = _WEIGHTS / _WEIGHTS.sum()
    return probs @ shares, entropy @ shares


def class_probs(tree: Tensor, upper: Tensor) -> Tensor:
    """Multiply along each class's path, given each node's chance of its side 1: (nodes, rows)."""
    side, chance = tree[:, None, :], upper.clamp(1e-12, 1 - 1e-12)[:, :, None]
    return torch.where(side == 0, 1.0, torch.where(side > 0, chance, 1 - chance)).prod(dim=0)
