import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite.ensembles import SWAG
from tests.beds import random_federation, train_on_g


@pytest.mark.parametrize(("snapshots", "rounds_used"), [(10, [4, 5, 6]), (2, [5, 6])])
def test_the_draws_have_the_moments_of_the_last_rounds(snapshots, rounds_used):
    """On bed G, FedAvg with one step of 0.1 is at 3.4 (1 - 0.75^r) after round r."""
    path = 3.4 * (1 - 0.75 ** np.array(rounds_used))
    variance = (path.var() + path.var(ddof=1)) / 2
    draws = train_on_g(SWAG(snapshots, draws=3000), rounds=6, steps=1).predict([[1.0]]).samples
    assert draws.mean() == pytest.approx(path.mean(), abs=4 * np.sqrt(variance / 3000))
    assert draws.var() == pytest.approx(variance, rel=0.1)


def test_the_covariance_is_half_diagonal_and_half_low_rank():
    path = torch.tensor([[1.0, 6.0], [2.0, 4.0], [3.0, 2.0]])
    draws = SWAG(draws=40_000, scale=2).draw(path, np.random.default_rng(0))
    expected = np.diag([2 / 3, 8 / 3]) + np.array([[1, -2], [-2, 4]])
    assert np.cov(draws.T) == pytest.approx(expected, rel=0.04)


def test_batch_norm_is_refreshed_for_every_draw():
    def model():
        return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))

    fed, local = random_federation(), fq.LocalTraining(batch_size=200, lr=0.5)
    run = fq.train(fed, SWAG(draws=3, scale=400), model=model, local=local, rounds=6)
    x, members = run.prepared(fed.pooled("train").x), run.fitted.shared["members"]
    for parameters, buffers in zip(members["parameters"], members["buffers"], strict=True):
        module = run.network.to_module({"parameters": parameters, "buffers": buffers})
        assert torch.allclose(module[1].running_var, module[0](x).var(dim=0), rtol=0.1)
