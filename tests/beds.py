"""Tiny federations with known answers, and ordinary random ones."""

import numpy as np
from torch import nn

import fluqlite as fq

ALL_TRAIN = {"validation": 0, "calibration": 0, "test": 0}


def bed_g():
    """y = theta * x + noise. Per site, sum(x^2) = (2, 8), sum(xy) = (2, 32), best fit (1, 4)."""
    sites = {"a": ([[1.0], [1.0]], [0.0, 2.0]), "b": ([[2.0], [2.0]], [7.0, 9.0])}
    return fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)


def slope():
    """The one-parameter model of bed G, starting at 0."""
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def train_on_g(method, *, rounds, steps, lr=0.1, federation=None, **options):
    """Full-batch gradient descent on bed G, in its own units."""
    local = fq.LocalTraining(steps=steps, lr=lr, momentum=0)
    sites = federation or bed_g()
    return fq.train(
        sites, method, model=slope, local=local, rounds=rounds, standardize=False, **options
    )


def theta(run, site=None):
    return run.predict([[1.0]], site).mean.item()


def random_sites(sizes=(70, 33, 120), shape=(5,), classes=3, seed=0):
    """Sites whose label is a noisy function of the first input."""
    rng, sites = np.random.default_rng(seed), {}
    for number, rows in enumerate(sizes):
        x = rng.normal(size=(rows, *shape))
        signal = x.reshape(rows, -1)[:, 0] + rng.normal(0, 0.5, rows)
        sites[f"s{number}"] = x, np.digitize(signal, np.linspace(-1.5, 1.5, classes + 1)[1:-1])
    return sites


def random_federation(sizes=(70, 33, 120), shape=(5,), classes=3, seed=0, **shares):
    sites = random_sites(sizes, shape, classes, seed)
    return fq.Federation.from_arrays(sites, classes=range(classes), **(shares or ALL_TRAIN))


def passthrough(federation):
    """A trained model whose logits are exactly its inputs."""

    def identity():
        layer = nn.Linear(*federation.schema.shape * 2, bias=False)
        nn.init.eye_(layer.weight)
        return layer

    return fq.train(federation, fq.FedAvg(), model=identity, rounds=0, standardize=False)
