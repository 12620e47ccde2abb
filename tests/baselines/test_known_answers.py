"""On bed G the mean gradients are theta - 1 and 4 * (theta - 4), and the pooled optimum is 3.4."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import fluqlite as fq
from tests.beds import ALL_TRAIN, random_federation, theta, train_on_g


def test_fedavg_of_converged_sites_averages_their_optima():
    assert theta(train_on_g(fq.FedAvg(), rounds=1, steps=200)) == approx(2.5, abs=1e-4)


def test_fedavg_with_one_step_is_pooled_gradient_descent():
    assert theta(train_on_g(fq.FedAvg(), rounds=60, steps=1)) == approx(3.4, abs=1e-4)


def test_fedavg_weights_sites_by_their_rows():
    sites = {"a": ([[1.0]] * 3, [0.0] * 3), "b": ([[1.0]], [4.0])}
    federation = fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)
    run = train_on_g(fq.FedAvg(), rounds=1, steps=200, federation=federation)
    assert theta(run) == approx(1.0, abs=1e-4)


def test_fedprox_sites_solve_their_penalised_problems():
    # From 0 with mu = 1: (1 + 0) / 2 and (16 + 0) / 5.
    run = train_on_g(fq.FedProx(mu=1.0), rounds=1, steps=200)
    assert theta(run) == approx((0.5 + 3.2) / 2, abs=1e-4)


def test_fedadam_follows_its_recursion():
    w, m, v = 0.0, 0.0, 0.1**2
    for _ in range(3):
        change = 2.5 - w
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        w += 0.5 * m / (math.sqrt(v) + 0.1)
    run = train_on_g(fq.FedAdam(server_lr=0.5, tau=0.1), rounds=3, steps=200)
    assert theta(run) == approx(w, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"sites_per_round": 1}, {"site_dropout": 0.3}])
def test_scaffold_removes_the_drift_that_fedavg_keeps(options):
    scaffold = train_on_g(fq.Scaffold(), rounds=120, steps=5, lr=0.03, **options)
    assert theta(scaffold) == approx(3.4, abs=1e-3)


def test_fedavg_settles_where_its_drifts_balance():
    pulls = 1 - (1 - 0.03 * np.array([1, 4])) ** 5
    run = train_on_g(fq.FedAvg(), rounds=60, steps=5, lr=0.03)
    assert theta(run) == approx(pulls @ [1, 4] / pulls.sum(), abs=1e-4)


def test_local_only_keeps_a_model_per_site_and_sends_it_once():
    run = train_on_g(fq.LocalOnly(), rounds=20, steps=10)
    assert [theta(run, site) for site in ("a", "b", None)] == approx([1, 4, 2.5], abs=1e-4)
    sent = run.ledger.table().query("direction == 'sent' and entry == 'parameters'")
    assert sent["messages"].tolist() == [1, 1]


def test_pooled_finds_the_pooled_optimum():
    assert theta(train_on_g(fq.Pooled(), rounds=2, steps=100), "a") == approx(3.4, abs=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("method", [fq.Pooled(), fq.LocalOnly()])
def test_training_alone_keeps_the_optimiser_between_rounds(method, optimizer):
    def trained(rounds, steps):
        local = fq.LocalTraining(steps=steps, batch_size=1000, optimizer=optimizer)
        run = fq.train(federation, method, model=fq.models.MLP(), local=local, rounds=rounds)
        return run.predict(np.eye(5)).probs

    federation = random_federation()
    np.testing.assert_allclose(trained(4, 3), trained(1, 12), atol=1e-4)


def test_fine_tuning_personalises_and_keeps_the_global_model():
    run = train_on_g(fq.FineTuning(epochs=1), rounds=1, steps=200)
    expected = [2.5 - 0.1 * (2.5 - 1), 2.5 - 0.1 * 4 * (2.5 - 4), 2.5]
    assert [theta(run, site) for site in ("a", "b", None)] == approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", [fq.FedAvg(), fq.FedAdam(server_lr=3.0), fq.Scaffold(3.0)])
def test_batch_norm_and_frozen_layers_survive_aggregation(method):
    def model():
        module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 3))
        module[0].requires_grad_(False)
        module.register_buffer("index", torch.tensor([2**40 + 1, 3]))
        return module

    federation = random_federation()
    start = fq.train(federation, method, model=model, rounds=0).module().state_dict()
    end = fq.train(federation, method, model=model, rounds=4).module().state_dict()
    assert [(n, t.shape, t.dtype) for n, t in end.items()] == [
        (n, t.shape, t.dtype) for n, t in start.items()
    ]
    assert torch.equal(end["0.weight"], start["0.weight"])
    assert end["index"].tolist() == [2**40 + 1, 3]
    assert not torch.equal(end["3.weight"], start["3.weight"])
    assert (end["1.running_var"] > 0).all()
    assert not torch.equal(end["1.running_mean"], start["1.running_mean"])
