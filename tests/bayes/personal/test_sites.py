"""What all methods with a model per site have in common."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite import bayes
from tests.beds import ALL_TRAIN, random_federation, random_sites

POSTERIORS = [bayes.PFedBayes(), bayes.FedPop(), bayes.MetaVD(), bayes.UMPFSSL(), bayes.PFedGP()]
PERSONAL = [*POSTERIORS, bayes.FederatedThompson(), fq.FineTuning()]
SMALL = fq.models.MLP((8,), dropout=0.2)


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.about.name)


def only(federation, *names):
    return replace(federation, sites={name: federation[name] for name in names})


@each(POSTERIORS)
def test_model_uncertainty_falls_with_ten_times_the_data(method):
    x, _ = random_sites([200], seed=1)["s0"]
    few, many = (
        fq.train(random_federation((rows,) * 3), method).predict(x, "s0").epistemic.mean()
        for rows in (40, 400)
    )
    # Dropout's spread is mostly set by its rate, so it falls less than a fitted posterior's.
    assert many < (1 if isinstance(method, bayes.UMPFSSL) else 0.9) * few


@each(PERSONAL)
def test_a_new_site_gains_from_joining_and_changes_nobody_else(method, tmp_path):
    sites = random_sites((150, 150, 150, 900))
    x, y = sites["s3"]
    sites["s3"] = x, np.where(np.arange(len(y)) % 5, 2, y)  # far more of one class
    fed = fq.Federation.from_arrays(sites)
    run = fq.train(only(fed, "s0", "s1", "s2"), method, model=SMALL, rounds=8)
    run.save(tmp_path)
    joined, test = run.join(fed), fed["s3"].test
    before, after = run.predict(test.x).probs, joined.predict(test.x, "s3").probs
    assert fq.metrics.nll(after, test.y) < 0.9 * fq.metrics.nll(before, test.y)
    for site in (None, "s0"):
        assert np.array_equal(joined.predict(test.x, site).probs, run.predict(test.x, site).probs)
    assert run.sites == ["s0", "s1", "s2"]
    elsewhere = fq.load(tmp_path).join(only(fed, "s3"))
    assert elsewhere.predict(test.x, "s3").probs == pytest.approx(after, abs=1e-5)


def test_joining_refuses_what_it_cannot_do():
    fed = random_federation()
    run = fq.train(only(fed, "s0"), bayes.FedPop(), rounds=0)
    with pytest.raises(ValueError, match="already knows"):
        run.join(only(fed, "s0"))
    with pytest.raises(ValueError, match="differ in their shape"):
        run.join(random_federation(shape=(3,)))
    with pytest.raises(ValueError, match="FedAvg cannot adapt to a new site"):
        fq.train(only(fed, "s0"), fq.FedAvg(), rounds=0).join(fed)


class OwnModule(nn.Module):
    """Not a stack, with buffers, a frozen layer and one squeezed logit."""

    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(6, 1), nn.Linear(5, 6)
        self.skip = nn.Linear(5, 6).requires_grad_(False)
        self.rest = nn.Sequential(nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, x):
        return self.last(self.rest(self.first(x) + self.skip(x))).squeeze(-1)


@each([*PERSONAL[:-1], bayes.FedCor(warm_up=2), bayes.SearchedWeights()])
def test_own_module_with_odd_sites_and_missing_replies(method):
    sites = random_sites((200, 160, 1, 12), classes=2)
    sites["s3"] = sites["s3"][0], np.zeros(12, int)
    fed = fq.Federation.from_arrays(sites, public=0.1, **ALL_TRAIN)
    local = fq.LocalTraining(epochs=2, lr=0.03)
    run = fq.train(fed, method, model=OwnModule, local=local, rounds=12, site_dropout=0.3)
    x, y = random_sites([300], classes=2, seed=1)["s0"]
    assert fq.metrics.auroc(run.predict(x, "s0").probs, y) > 0.8
    for site in (None, "s2", "s3"):
        assert (run.predict(x, site).probs > 0).all()


@each(POSTERIORS)
def test_images_need_no_settings(method):
    fed = random_federation((20, 20), shape=(8, 8))
    probs = fq.train(fed, method, rounds=2).predict(fed["s0"].train.x, "s0").probs
    assert probs.sum(axis=1) == pytest.approx(1)


@each([bayes.FedPop(), bayes.PFedGP()])
def test_a_model_that_reshapes_its_last_layer_is_refused(method):
    class Pairs(nn.Linear):
        def forward(self, x):
            return super().forward(x)[:, :6].view(-1, 3, 2).sum(dim=2)

    with pytest.raises(ValueError, match=r"returns its last nn\.Linear"):
        fq.train(random_federation(), method, model=lambda: Pairs(5, 6))


def test_hidden_labels_are_never_read():
    fed, method = random_federation(), bayes.UMPFSSL(labelled=(("s0", 0.0), ("s1", 0.3)))
    first = fq.train(fed, method, model=SMALL, rounds=3)
    other = random_federation()
    for name, site in other.sites.items():
        hidden = ~method.is_labelled(name, site.train)
        assert (~hidden).sum() == {"s0": 0, "s1": 10, "s2": 120}[name]
        site.train.y[hidden] = 0
    second = fq.train(other, method, model=SMALL, rounds=3)
    assert torch.equal(first.fitted.shared["parameters"], second.fitted.shared["parameters"])
    with pytest.raises(ValueError, match=r"labelled names \['s9'\]"):
        fq.train(fed, bayes.UMPFSSL(labelled=(("s9", 0.5),)))
