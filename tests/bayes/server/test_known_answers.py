from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.special import expit, softmax
from scipy.stats import norm

import fluqlite as fq
from fluqlite import bayes
from fluqlite.bayes.server.fedpa import corrected_delta
from fluqlite.bayes.server.fola import merge
from fluqlite.bayes.server.predictive_bayes import blend_classes
from fluqlite.data.rows import Rows
from fluqlite.testing.wire import Wire
from tests.bayes.known import G_MEAN, G_STD, moments, on_g, on_plane, plane
from tests.beds import ALL_TRAIN, bed_g, slope, theta

CURVATURE, BEST_FIT = np.array([1.0, 4.0]), np.array([1.0, 4.0])  # per row, at the sites of G


def posterior(run):
    q = bayes.Gaussian.from_message(run.fitted.shared)
    return q.mean.item(), q.std.item()


def coins(*labels, public=None):
    """Sites whose input is always 1, so that the one weight is the log odds of class 1."""
    sites = {f"s{k}": (np.ones((len(y), 1)), np.array(y)) for k, y in enumerate(labels)}
    federation = fq.Federation.from_arrays(sites, classes=[0, 1], **ALL_TRAIN)
    rows = public and Rows(np.ones((len(public), 1), np.float32), np.array(public))
    return replace(federation, public=rows)


def on_coins(method, federation, rounds=1, **local):
    training = fq.LocalTraining(**({"momentum": 0} | local))
    options = {"model": slope, "local": training, "standardize": False}
    return fq.train(federation, method, rounds=rounds, **options)


def chance(run):
    return run.predict([[1.0]]).probs[0, 1]


def posterior_predictive(ones, zeros, std):
    """P(class 1) after such rows under a N(0, std^2) prior on the log odds, by quadrature."""

    def mass(extra):
        density = lambda w: expit(w) ** (ones + extra) * expit(-w) ** zeros * norm.pdf(w, 0, std)  # noqa: E731
        return quad(density, -30, 30)[0]

    return mass(1) / mass(0)


@pytest.mark.parametrize("rounds", [1, 2])
def test_fedep_is_exact_on_g_after_one_round_and_stays_there(rounds):
    run = on_g(bayes.FedEP(prior_std=1, damping=1, draws=1000), rounds=rounds, steps=100, lr=0.1)
    assert posterior(run) == pytest.approx((G_MEAN, G_STD), abs=1e-4)
    prediction = run.predict([[1.0]])
    assert prediction.mean.item() == pytest.approx(G_MEAN, abs=1e-3)
    assert prediction.epistemic.item() == pytest.approx(1 / 11, rel=0.15)


def test_fedep_recovers_from_a_lost_reply_with_little_local_work():
    lossy = Wire(bed_g(), slope, fault="lose reply")
    run = on_g(bayes.FedEP(prior_std=1), lossy, rounds=40, steps=3, lr=0.1)
    assert posterior(run) == pytest.approx((G_MEAN, G_STD), abs=1e-3)


def test_fedep_has_the_exact_mean_when_weights_are_correlated():
    federation, mean, _ = plane()
    run = on_plane(bayes.FedEP(prior_std=1), federation, rounds=40, steps=20, lr=0.3)
    np.testing.assert_allclose(run.fitted.shared["parameters"], mean, atol=0.01)


def test_fedep_by_sampling():
    method = bayes.FedEP(prior_std=1, inference="sampling", chains=100)
    run = on_g(method, rounds=8, steps=300, lr=0.02)
    assert posterior(run) == pytest.approx((G_MEAN, G_STD), abs=0.06)


def test_virtual_without_private_weights_finds_the_posterior_of_g():
    runs = on_g(
        bayes.Virtual(prior_std=1, private_std=0), rounds=10, steps=200, lr=0.02, seed=range(8)
    )
    assert np.mean([*map(posterior, runs)], axis=0) == pytest.approx((G_MEAN, G_STD), abs=0.04)


def test_virtual_with_private_weights_finds_the_hierarchical_means():
    # Site k's slope is w + phi_k, all with N(0, 1) priors. Mean-field means are exact here.
    precision = np.array([[11, 2, 8], [2, 3, 0], [8, 0, 9]])
    w, a, b = np.linalg.solve(precision, [34, 2, 32])
    method = bayes.Virtual(prior_std=1, private_std=1, damping=1)
    runs = on_g(method, rounds=12, steps=200, lr=0.03, seed=range(8))
    slopes = np.mean([[theta(run, site) for site in (None, "a", "b")] for run in runs], axis=0)
    np.testing.assert_allclose(slopes, [w, w + a, w + b], atol=0.1)
    unseen, seen = (runs[0].predict([[1.0]], site).epistemic for site in (None, "b"))
    assert unseen > 2 * seen


def test_fola_follows_its_equations_on_g():
    w, importance, lr, strength = 0.0, 0.0, 0.05, 0.01
    for t in (1, 2, 3):
        own, gathered = np.full(2, w), np.full(2, importance)
        pull, prior = strength * importance / t, 1 / 4
        for _ in range(2):
            gradient = CURVATURE * (own - BEST_FIT)
            gathered += gradient**2
            own -= lr * (gradient + pull * (own - w) + prior * own) / (1 + lr * (pull + prior))
        w, importance = gathered @ own / gathered.sum(), gathered.mean()
    run = on_g(bayes.FOLA(prior_std=1, strength=strength), rounds=3, steps=2, lr=lr)
    assert posterior(run) == pytest.approx((w, G_STD), abs=1e-4)


@pytest.mark.parametrize(("importances", "mean"), [((1, 4), 3.4), ((2, 2), 2.5), ((0, 0), 2.5)])
def test_fola_weighs_by_importance_and_falls_back_on_rows(importances, mean):
    replies = {
        str(w): {"parameters": torch.tensor([w]), "importance": torch.tensor([1.0 * i]), "rows": 2}
        for w, i in zip((1.0, 4.0), importances, strict=True)
    }
    assert merge(replies)["parameters"].item() == pytest.approx(mean)


def test_fedpa_follows_its_equations_on_g():
    iterates = BEST_FIT * (1 - (1 - 0.1 * CURVATURE) ** np.arange(1, 7)[:, None])
    samples, rho = iterates.reshape(3, 2, 2).mean(axis=1), 1 / (1 + 2 * 5)
    deltas = -samples.mean(axis=0) / (rho + (1 - rho) * samples.var(axis=0, ddof=1))
    method = bayes.FedPA(samples=3, shrinkage=5, server_lr=0.1, warm_up=0)
    assert theta(on_g(method, steps=2, lr=0.1)) == pytest.approx(-0.1 * deltas.mean(), abs=1e-4)


def test_fedpa_with_one_sample_averages_the_local_fits():
    run = on_g(bayes.FedPA(samples=1, warm_up=0), rounds=3, steps=500, lr=0.24)
    assert theta(run) == pytest.approx(2.5, abs=0.02)


def test_fedpa_solves_as_a_dense_matrix_would():
    rng = np.random.default_rng(0)
    samples, start, rho = rng.normal(size=(4, 9)), rng.normal(size=9), 1 / (1 + 3 * 0.7)
    covariance = rho * np.eye(9) + (1 - rho) * np.cov(samples.T)
    delta = corrected_delta(torch.tensor(start), torch.tensor(samples), 0.7)
    np.testing.assert_allclose(delta, np.linalg.solve(covariance, start - samples.mean(0)), 1e-5)


def unlike_coins():
    """One step of length 8 from 0 takes these sites, of 6 and 2 rows, to 0 and 4."""
    return coins([0, 1] * 3, [1, 1], public=[0, 1])


def test_fedbe_draws_have_the_weighted_moments_of_the_sites():
    run = on_coins(bayes.FedBE(draws=5000, server_epochs=0), unlike_coins(), steps=1, lr=8)
    assert moments(run) == pytest.approx((1, 3**0.5), abs=0.06)
    assert run.fitted.shared["parameters"].item() == pytest.approx(1)


def test_fedbe_dirichlet_draws_lie_between_the_sites():
    method = bayes.FedBE(draws=5000, distribution="dirichlet", server_epochs=0)
    draws = bayes.posterior_draws(on_coins(method, unlike_coins(), steps=1, lr=8))
    expected = quad(lambda g: 4 * 2 * g / (2 * g + 6 * (1 - g)), 0, 1)[0]
    assert draws.min() >= 0 and draws.max() <= 4 and draws.mean() == pytest.approx(expected, 0.04)


@pytest.mark.parametrize("power", [1, 2])
def test_fedbe_student_learns_the_sharpened_mean_probability(power):
    options = {"server_epochs": 300, "server_lr": 0.3, "ensemble": False}
    run = on_coins(bayes.FedBE(draws=0, sharpening=power, **options), unlike_coins(), steps=1, lr=8)
    p = expit([0, 4, 1]).mean()
    assert chance(run) == pytest.approx(p**power / (p**power + (1 - p) ** power), abs=1e-3)


def test_fedppd_student_learns_the_posterior_predictive_and_not_the_mean_weights():
    run = on_coins(bayes.FedPPD(prior_std=3, draws=500), coins([1, 1]), steps=2500, lr=1.5)
    assert chance(run) == pytest.approx(
        posterior_predictive(2, 0, 3), abs=0.025
    )  # the mean weight gives 0.93


def test_fedppd_distilled_merges_probabilities_where_fedppd_merges_weights():
    server = bayes.EnsembleDistillation(draws=0, sharpening=1, server_epochs=300, server_lr=0.3)
    federation, local = coins([1] * 20, [0, 0, 1, 1] * 5, public=[0, 1]), {"steps": 300, "lr": 0.5}

    def run(method, *names):
        sites = {name: federation[name] for name in names}
        return chance(on_coins(method, replace(federation, sites=sites), **local))

    plain = bayes.FedPPD(prior_std=3)
    own, averaged = [run(plain, "s0"), run(plain, "s1")], run(plain, "s0", "s1")
    distilled = run(bayes.FedPPDDistilled(prior_std=3, server=server), "s0", "s1")
    assert distilled == pytest.approx(np.mean([*own, averaged]), abs=1e-3)
    assert averaged > distilled + 0.03


@pytest.mark.parametrize(("beta", "expected"), [(0, 0.8), (0.5, 8 / 9), (1, 16 / 17)])
def test_two_sites_that_agree(beta, expected):
    blended = blend_classes(np.log([[[0.8, 0.2]]] * 2), np.array([0.5, 0.5]), beta)
    assert np.exp(blended[0, 0]) == pytest.approx(expected)


SAMPLING = {"prior_std": 1, "chains": 150, "draws": 450}


def test_the_committee_is_exact_on_g_and_the_mixture_has_the_mixtures_moments():
    local = {"rounds": 6, "steps": 80, "lr": 0.04}
    committee = on_g(bayes.CommitteeMachine(**SAMPLING), **local).predict([[1.0]])
    assert committee.mean.item() == pytest.approx(G_MEAN, abs=0.15)
    assert committee.epistemic.item() == pytest.approx(1 / 11, rel=0.2)
    mixture = on_g(bayes.PredictiveMixture(**SAMPLING), **local).predict([[1.0]])
    means, variances = np.array([2 / 3, 32 / 9]), np.array([1 / 3, 1 / 9])
    assert mixture.mean.item() == pytest.approx(means.mean(), abs=0.05)
    assert mixture.epistemic.item() == pytest.approx(variances.mean() + means.var(), rel=0.07)


@pytest.mark.parametrize("distil_epochs", [0, 400])
def test_beta_makes_the_blend_match_the_public_rows(distil_epochs):
    federation = coins(*[[1] * 8 + [0] * 2] * 2, public=[1] * 8 + [0] * 2)
    method = bayes.PredictiveBayes(**SAMPLING, distil_epochs=distil_epochs)
    run = on_coins(method, federation, rounds=6, steps=40, lr=0.3)
    # Each site says p. The blend's log odds, (1 + beta) times those of p, should be 0.8's.
    p = posterior_predictive(8, 2, 1)
    assert run.fitted.shared["beta"] == pytest.approx(np.log(4) / np.log(p / (1 - p)) - 1, abs=0.1)
    assert chance(run) == pytest.approx(0.8, abs=2e-3)


def test_a_committee_of_many_confident_sites_stays_finite():
    log_probs = np.log(softmax(np.random.default_rng(0).normal(0, 12, (200, 5, 3)), axis=2))
    assert np.isfinite(blend_classes(log_probs, np.full(200, 1 / 200), 1.0)).all()
