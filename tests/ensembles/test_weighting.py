"""Methods that weight a site's update by more than its rows."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import bernoulli
from torch import nn

import fluqlite as fq
from fluqlite.ensembles import FUALA, UncertaintyWeighted
from tests.beds import ALL_TRAIN, random_federation, random_sites


def one_step(sites, method, lr=1.0):
    """A logistic regression without a bias, after one full step from 0 at every site."""

    def model():
        layer = nn.Linear(len(sites["a"][0][0]), 1, bias=False)
        nn.init.zeros_(layer.weight)
        return layer

    fed = fq.Federation.from_arrays(sites, classes=[0, 1], **ALL_TRAIN)
    local = fq.LocalTraining(steps=1, batch_size=1000, lr=lr, momentum=0)
    return fq.train(fed, method, model=model, local=local, rounds=1, standardize=False)


def agreeing(share):
    """For ten rows of each class, a column of -1 and 1 whose AUROC is ``share``."""
    cases = np.where(np.arange(10) < 10 * share, 1.0, -1.0)
    return np.r_[-cases, cases]


Y = np.repeat([0, 1], 10)


@dataclass(frozen=True)
class Planted(FUALA):
    """Site a always returns the weights (1, 0) and any other (0, 1). The global model predicts."""

    async def update(self, site, message):
        parameters = torch.tensor([1.0, 0.0] if site.name == "a" else [0.0, 1.0])
        return {"parameters": parameters, "rows": site.size}

    async def finish(self, server, state):
        return fq.Fitted({"parameters": state["parameters"]})


def test_fuala_credits_a_score_to_the_author_and_not_to_the_judge():
    """The model of a scores 0.9 at b, and that of b 0.6 at a."""
    sites = {
        "a": (np.c_[agreeing(1), agreeing(0.6)], Y),
        "b": (np.c_[agreeing(0.9), agreeing(1)], Y),
    }
    assert one_step(sites, Planted()).fitted.shared["parameters"] == pytest.approx([0.6, 0.4])


def test_a_judge_with_too_few_cases_says_nothing_and_the_author_is_not_punished():
    x = np.c_[agreeing(0.9), agreeing(0.6)]
    run = one_step({"a": (x, Y), "b": (x, (np.arange(20) > 15).astype(int))}, Planted())
    assert run.fitted.shared["parameters"] == pytest.approx([0.5, 0.5])
    assert list(run.ledger.table().query("entry == 'auroc'")["site"]) == ["a"]


def test_fualas_members_are_the_sites_heads_on_one_body():
    sites = {"a": (agreeing(1)[:, None], Y), "b": (agreeing(0.6)[:, None], Y)}
    samples = one_step(sites, FUALA()).predict([[1.0]]).samples
    assert samples[:, 0, 1] == pytest.approx(expit([0.5, 0.1]))  # a step is share - 1/2
    members = fq.train(random_federation(), FUALA(), rounds=2).fitted.shared["members"]
    differs = (members["parameters"] != members["parameters"][0]).any(dim=0)
    assert not differs[: 5 * 64 + 64].any() and differs[5 * 64 + 64 :].all()


def test_a_site_counts_by_the_entropy_that_its_model_leaves():
    sites = {"a": (agreeing(1)[:, None], Y), "b": (agreeing(0.6)[:, None], Y)}
    fits = 4 * np.array([0.5, 0.1])
    trust = np.exp(-bernoulli(expit(fits)).entropy() / np.log(2) / 0.5)
    run = one_step(sites, UncertaintyWeighted(temperature=0.5), lr=4)
    assert run.fitted.shared["parameters"].item() == pytest.approx(np.average(fits, weights=trust))


def test_a_site_with_one_class_does_not_look_surest():
    sites = {"a": (agreeing(1)[:, None], Y), "b": (-np.ones((20, 1)) * 9, np.ones(20, int))}
    run = one_step(sites, UncertaintyWeighted(temperature=0.01), lr=4)
    assert run.fitted.shared["parameters"].item() == pytest.approx(2)


def test_a_site_with_random_labels_does_less_harm_than_under_fedavg():
    method = UncertaintyWeighted()
    sites = random_sites((300, 300, 300), classes=2)
    x, y = sites["s0"]
    sites["s0"] = x, np.random.default_rng(0).permutation(y)
    fed, (x, y) = (
        fq.Federation.from_arrays(sites, **ALL_TRAIN),
        random_sites(classes=2, seed=1)["s2"],
    )
    ours, plain = (fq.train(fed, m, rounds=8).predict(x).probs for m in (method, fq.FedAvg()))
    assert fq.metrics.nll(ours, y) < fq.metrics.nll(plain, y) - 0.01
