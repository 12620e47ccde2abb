"""The shared parts, each through the real engine."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fluqlite as fq
from fluqlite.bayes.gaussian import Gaussian
from fluqlite.bayes.gradients import fisher_diagonal, summed_gradient
from fluqlite.bayes.langevin import Langevin
from fluqlite.bayes.predictive import fixed_draws
from fluqlite.bayes.reparameterised import Variational, from_trainable, to_trainable
from tests.beds import bed_g, random_federation, slope


def at_sites(part, federation, model, **options):
    """Each site's reply to one exchange that carries the initial weights."""
    replies = {}

    @dataclass(frozen=True)
    class Once(fq.Method):
        tasks = ("classification", "regression")

        async def round(self, server, state):
            replies.update(await server.ask(part, state))
            return state

    run = fq.train(federation, Once(), model=model, rounds=1, standardize=False, **options)
    return replies, run


def gaussian(mean, std):
    return Gaussian.from_moments(torch.tensor([mean], dtype=torch.float64), std)


moments = st.tuples(st.floats(-5, 5), st.floats(0.1, 5))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(moments, moments)
def test_gaussian_algebra_and_divergence(first, second):
    a, b = gaussian(*first), gaussian(*second)
    assert (a * b / b).mean.item() == pytest.approx(first[0], abs=1e-6)
    assert (a**0.5 * a**0.5).std.item() == pytest.approx(first[1])
    assert from_trainable(to_trainable(a)).std.item() == pytest.approx(first[1])
    normals = [torch.distributions.Normal(q.mean, q.std) for q in (a, b)]
    assert a.kl(b).item() == pytest.approx(torch.distributions.kl_divergence(*normals).item())


def test_draws_have_the_right_moments():
    q = gaussian(3.0, 2.0)
    for draws in (q.sample(np.random.default_rng(0), 4000), torch.stack([*fixed_draws(q, 4000)])):
        assert (draws.mean().item(), draws.std().item()) == pytest.approx((3, 2), abs=0.1)


def test_langevin_samples_a_sites_posterior():
    async def chains(site, weights):
        memory = Langevin.memory(Gaussian.centred(1, 1.0), site.size, draws=20)
        local = fq.LocalTraining(steps=700, lr=0.02)
        runs = await fq.together(
            site.fit(weights, rule=Langevin(300, 20), memory=memory, local=local, member=member)
            for member in range(60)
        )
        return {"draws": torch.cat([run.memory["draws"] for run in runs])}

    draws = at_sites(chains, bed_g(), slope)[0]["b"]["draws"]
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((32 / 9, 1 / 3), abs=0.03)


def test_variational_steps_find_a_sites_posterior():
    async def fit(site, weights):
        prior = Gaussian.centred(1, 1.0)
        start, memory = {"parameters": to_trainable(prior)}, Variational.memory(prior, site.size)
        local = fq.LocalTraining(steps=600, lr=0.03, momentum=0)
        runs = await fq.together(
            site.fit(start, rule=Variational(), memory=memory, local=local, member=member)
            for member in range(40)
        )
        return {"trained": torch.stack([run.weights["parameters"] for run in runs]).mean(0)}

    q = from_trainable(at_sites(fit, bed_g(), slope)[0]["a"]["trained"])
    assert (q.mean.item(), q.std.item()) == pytest.approx((2 / 3, 3**-0.5), abs=0.04)


@pytest.mark.parametrize("fast", [True, False])
def test_gradient_and_fisher_of_softmax_regression(fast):
    async def gather(site, weights):
        members = range(100 if fast else 10)
        fishers = await fq.together(fisher_diagonal(site, weights, member=m) for m in members)
        gradient = await summed_gradient(site, weights, batch_size=32)
        return {"gradient": gradient, "fisher": torch.stack(fishers).mean(0)}

    federation = random_federation()
    replies, run = at_sites(gather, federation, fq.models.LogisticRegression(), fast=fast)
    for name, reply in replies.items():
        rows = federation[name].train
        probs = run.predict(rows.x).probs
        error, spread = probs - np.eye(3)[rows.y], probs * (1 - probs)
        gradient = np.append(error.T @ rows.x, error.sum(axis=0))
        fisher = np.append(spread.T @ rows.x**2, spread.sum(axis=0))
        np.testing.assert_allclose(reply["gradient"], gradient, atol=1e-3)
        np.testing.assert_allclose(reply["fisher"], fisher, rtol=0.2 if fast else 0.7)
