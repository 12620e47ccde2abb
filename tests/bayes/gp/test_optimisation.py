from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from torch import nn

import fluqlite as fq
from fluqlite.bayes import FedCor, FederatedThompson, SearchedWeights, ThompsonSearch
from fluqlite.bayes.gp.fedcor import choose_sites
from fluqlite.bayes.gp.searched_weights import expected_improvement
from fluqlite.bayes.gp.thompson import RECIPES, draw_weights
from fluqlite.data.rows import Rows
from tests.beds import ALL_TRAIN, random_federation, slope


def coins(heads, rows=100):
    """Sites whose one input is 1, so that the one weight's best value is the logit of a share."""
    sites = {name: (np.ones((rows, 1)), np.arange(rows) < n) for name, n in heads.items()}
    return fq.Federation.from_arrays(sites, classes=[False, True], **ALL_TRAIN)


def coin_rows(heads, rows=100):
    return Rows(np.ones((rows, 1), np.float32), (np.arange(rows) < heads).astype(int))


def toss(federation, method, rounds, **local):
    local = fq.LocalTraining(batch_size=100, momentum=0, **local)
    return fq.train(federation, method, model=slope, local=local, rounds=rounds, standardize=False)


def test_fedcor_passes_over_a_near_duplicate():
    covariance = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
    assert choose_sites(covariance, np.full(3, 1 / 3), np.ones(3), 2) == [0, 2]
    assert choose_sites(covariance, np.full(3, 1 / 3), np.array([0.1, 0.1, 1]), 3) == [2, 0, 1]


def test_fedcors_covariance_is_that_of_probabilistic_pca():
    changes = np.array([[3.0, 0], [-3, 0], [0, 1], [0, -1]])
    assert FedCor(discount=1.0).covariance(changes) == pytest.approx(np.diag([4.5, 0.5]))
    assert FedCor(discount=1.0, rank=1).covariance(changes) == pytest.approx(np.diag([4.5, 1e-4]))


def test_fedcor_pairs_sites_whose_losses_move_apart_from_each_other():
    # Two kinds of site that see one input each, so that one kind's training leaves the other be.
    x, y = np.repeat([[1.0, 0.0]], 20, axis=0), np.arange(20) < 19
    sites = {
        f"{kind}{n}": (x[:, ::way], y) for kind, way in (("a", 1), ("b", -1)) for n in range(3)
    }
    fed = fq.Federation.from_arrays(sites, **ALL_TRAIN)

    def turns(rounds):
        method = FedCor(share=1 / 3, warm_up=10, probe_every=100, noise=1e-5, annealing=1.0)
        local = fq.LocalTraining(steps=1, lr=0.05, momentum=0)
        options = {"model": lambda: nn.Linear(2, 1, bias=False), "local": local}
        run = fq.train(fed, method, rounds=rounds, standardize=False, **options)
        return run.fitted.shared["turns"]

    assert (turns(30) - turns(10)).reshape(2, 3).sum(axis=1).tolist() == [20, 20]


def test_fedcor_with_every_site_is_fedavg_and_obeys_sites_per_round():
    fed = random_federation()
    ours, plain = (
        fq.train(
            fed, m, rounds=4, model=fq.models.MLP((4,)), local=fq.LocalTraining(batch_size=500)
        )
        for m in (FedCor(1.0, 2), fq.FedAvg())
    )
    assert ours.fitted.shared["parameters"].allclose(plain.fitted.shared["parameters"], atol=1e-6)
    limited = fq.train(fed, FedCor(warm_up=2), rounds=4, sites_per_round=1)
    assert limited.fitted.shared["turns"].sum() == 4


def test_a_tiny_site_reports_no_loss():
    table = fq.train(random_federation((50, 50, 4)), FedCor(), rounds=2).ledger.table()
    assert set(table.loc[table["entry"] == "loss", "site"]) == {"s0", "s1"}


def test_expected_improvement_equals_its_integral():
    expected = stats.norm(1.0, 2.0).expect(lambda f: 0.5 - f, ub=0.5)
    assert expected_improvement(np.array(1.0), np.array(2.0), 0.5) == pytest.approx(expected)


def test_searched_weights_find_the_mixture_that_suits_the_public_rows():
    fed = replace(coins({"a": 20, "b": 80}), public=coin_rows(65))
    run = toss(fed, SearchedWeights(), rounds=1, steps=300, lr=0.3)
    assert run.predict([[1.0]]).probs[0, 1] == pytest.approx(0.65, abs=0.005)
    # The sites' logits are -log 4 and log 4.
    share = (1 + np.log(65 / 35) / np.log(4)) / 2
    assert run.fitted.shared["shares"] == pytest.approx({"a": 1 - share, "b": share}, abs=0.01)


def test_draws_of_weights_have_the_posterior_of_linear_regression():
    rng, x, y = np.random.default_rng(0), np.array([[2.0], [2.0]]), np.array([7.0, 9.0])
    draws = np.concatenate([draw_weights(x, y, 1.0, rng) for _ in range(2000)])
    assert (draws.mean(), draws.var()) == pytest.approx((32 / 9, 1 / 9), abs=0.015)


def test_hints_are_draws_from_the_gaussian_process():
    grid, tried = np.linspace(0, 1, 11)[:, None], {0: 1.0, 3: 4.0, 5: 2.0}
    search, rng = ThompsonSearch(features=300), np.random.default_rng(0)
    draws = np.array([search.basis(grid) @ search.hint(grid, tried, rng) for _ in range(200)])
    exact = GaussianProcessRegressor(RBF(0.3), alpha=0.01, optimizer=None)
    exact.fit(grid[list(tried)], stats.zscore(list(tried.values())))
    mean, std = exact.predict(grid, return_std=True)
    assert draws.mean(axis=0) == pytest.approx(mean, abs=0.35)
    assert draws.std(axis=0) == pytest.approx(std, abs=0.15)


def test_each_hint_is_followed_once_and_a_wrong_one_only_delays_the_search():
    grid, search, rng = (
        np.linspace(0, 1, 21)[:, None],
        ThompsonSearch(decay=0),
        np.random.default_rng(0),
    )

    def peak_at(top):
        return lambda point: -abs(point[0] - top)

    hints = [search.hint(grid, search.maximize(peak_at(t), grid, 21, rng), rng) for t in (0.2, 0.8)]
    tried = list(search.maximize(peak_at(0.2), grid, 9, rng, hints))
    assert sorted(tried[:2]) == pytest.approx([4, 16], abs=1)
    assert 4 in tried
    assert len(hints) == 2


def test_federated_thompson_finds_each_sites_best_recipe():
    fed = coins({"a": 90, "b": 10, "c": 50})
    held_out = {"a": coin_rows(70), "b": coin_rows(90), "c": coin_rows(2, 4)}
    fed = replace(fed, sites={n: replace(s, validation=held_out[n]) for n, s in fed.sites.items()})
    run = toss(fed, FederatedThompson(trials=6), rounds=0, lr=2.0)

    def tuned(factor, epochs):
        logit = 0.0
        for _ in range(epochs):
            logit -= 2.0 * factor * (stats.logistic.cdf(logit) - 0.9)
        return stats.logistic.cdf(logit)

    best = min((tuned(*r) for r in RECIPES), key=lambda p: stats.entropy([0.7, 0.3], [p, 1 - p]))
    assert run.predict([[1.0]], "a").probs[0, 1] == pytest.approx(best, abs=0.012)
    assert run.predict([[1.0]], "b").probs[0, 1] == 0.5  # any fine-tuning harms it
    assert set(run.fitted.shared["hints"]) == {"a", "b"}
