"""Linear regressions whose posterior is known, and ways to read a run's posterior."""

import numpy as np
from torch import nn

import fluqlite as fq
from tests.beds import ALL_TRAIN, bed_g, slope

G_MEAN, G_STD = 34 / 11, 11**-0.5


def on_g(method, federation=None, *, rounds=1, seed=0, **local):
    """Train on bed G in its own units, with full batches."""
    training = fq.LocalTraining(**({"momentum": 0} | local))
    options = {"model": slope, "local": training, "standardize": False, "seed": seed}
    return fq.train(federation or bed_g(), method, rounds=rounds, **options)


def g_in_three():
    """Bed G with site b divided into two sites of one row."""
    sites = {"a": ([[1.0], [1.0]], [0.0, 2.0]), "b": ([[2.0]], [7.0]), "c": ([[2.0]], [9.0])}
    return fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)


def moments(runs):
    """The mean and standard deviation of the one weight, over one or several runs' draws."""
    listed = runs if isinstance(runs, list) else [runs]
    draws = np.concatenate([fq.bayes.posterior_draws(run, 100_000) for run in listed])
    return draws.mean(), draws.std()


def plane(rows=8, seed=0):
    """Two sites whose two inputs are correlated in opposite ways, and the exact posterior."""
    rng, sites = np.random.default_rng(seed), {}
    for name, mixing, truth in (
        ("a", [[1, 0.8], [0, 0.5]], [1, 2]),
        ("b", [[0.6, -0.3], [0, 0.6]], [-1, 1]),
    ):
        x = rng.normal(size=(rows, 2)) @ mixing
        sites[name] = x, x @ truth + rng.normal(size=rows)
    x, y = (np.concatenate(part) for part in zip(*sites.values(), strict=True))
    covariance = np.linalg.inv(x.T @ x + np.eye(2))
    federation = fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)
    return federation, covariance @ x.T @ y, covariance


def on_plane(method, federation, *, rounds, **local):
    training = fq.LocalTraining(**({"momentum": 0} | local))
    options = {"model": lambda: nn.Linear(2, 1, bias=False), "standardize": False}
    return fq.train(federation, method, local=training, rounds=rounds, **options)
