from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite.evidential import FedPN, NatPN, PostNet, routes
from tests.beds import ALL_TRAIN, random_federation


def on_plain_latent(method, **values):
    """An untrained run whose z is its input, and whose named parameters have these values."""
    fed = random_federation((60, 40), shape=(2,), classes=2)
    run = fq.train(fed, method, model=lambda: nn.Linear(2, 2), rounds=0, standardize=False)
    for name, part in run.network.split(run.fitted.shared["parameters"]).items():
        if name.startswith("encoder."):
            part.copy_(torch.eye(2) if name.endswith("weight") else torch.zeros(2))
        for word, value in values.items():
            if word in name:
                part.copy_(torch.as_tensor(value))
    return run, fed


def test_natpn_at_the_centre_of_a_standard_normal_and_far_from_it():
    """The evidence there is 4 pi / (2 pi) = 2, shared as 3 to 1."""
    values = {"density": 0.0, "classifier.bias": [np.log(3), 0]}
    run, _ = on_plain_latent(NatPN(latent=2), **values)
    alpha = np.exp(run.predict([[0.0, 0.0], [30.0, 0.0]]).logits)
    assert alpha == pytest.approx(np.array([[2.5, 1.5], [1, 1]]), rel=1e-5)


@pytest.mark.parametrize("method", [PostNet(latent=2), NatPN(latent=2), FedPN(latent=2)])
def test_the_evidence_integrates_to_the_budget_under_a_random_flow(method):
    run, fed = on_plain_latent(method)
    line = np.arange(-12, 12, 0.1)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    mass = (np.exp(run.predict(grid).logits) - 1).sum(axis=0) * 0.1**2
    if isinstance(method, PostNet):
        assert mass == pytest.approx(fed.class_counts().sum().to_numpy(), rel=0.01)
    else:
        assert mass.sum() == pytest.approx(4 * np.pi, rel=0.01)


def test_training_recovers_from_a_start_with_no_evidence_anywhere():
    def far_out():
        model = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 2))
        nn.init.constant_(model[0].bias, 8)
        return model

    fed = random_federation((200,), classes=2)
    rows, local = fed.pooled("train"), fq.LocalTraining(4, 64, "adam", lr=0.003)
    before, after = (
        fq.train(fed, PostNet(), model=far_out, local=local, rounds=rounds).predict(rows.x)
        for rounds in (0, 25)
    )
    assert before.ood_score.min() > 20
    assert fq.metrics.accuracy(after.probs, rows.y) > 0.75


@pytest.mark.parametrize("weight", [0, 0.5])
def test_fedpns_density_learns_from_the_likelihood_alone(weight):
    fed, method = random_federation((30,), classes=2), FedPN(latent=3, density_weight=weight)
    options = {"model": fq.models.MLP((4,)), "local": fq.LocalTraining(steps=1, lr=1, momentum=0)}
    before, after = (fq.train(fed, method, rounds=rounds, **options) for rounds in (0, 1))
    old, new, rows = before.module(), after.module(), fed.pooled("train")
    by_class = old.head.density(old.encoder(before.prepared(rows.x)))
    by_class[range(len(rows)), rows.y].mean().backward()
    for was, now in zip(old.head.density.parameters(), new.head.density.parameters(), strict=True):
        assert torch.allclose(now - was, was.grad, atol=1e-5)
    assert not torch.equal(old.encoder[1].weight, new.encoder[1].weight)


def clouds(classes, seed, rows=300):
    y = np.resize(classes, rows)
    return 5 * np.eye(4)[y] + np.random.default_rng(seed).normal(size=(rows, 4)), y


@pytest.fixture(scope="module")
def specialised():
    sites = {"a": clouds([0, 1], 0), "b": clouds([1, 2], 1), "c": clouds([0, 2], 2)}
    fed = fq.Federation.from_arrays(sites, validation=0.3, calibration=0, test=0)
    local = fq.LocalTraining(batch_size=64, optimizer="adam", lr=0.005)
    return fed, fq.train(fed, FedPN(latent=4), model=fq.models.MLP((16,)), local=local, rounds=12)


def test_a_site_answers_its_own_classes_hands_on_the_rest_and_abstains_far_away(specialised):
    fed, run = specialised
    assert np.mean(routes(run, fed["a"].validation.x, "a") == "local") == pytest.approx(
        0.82, abs=0.04
    )
    lacked, y = clouds([2], 3)
    assert np.mean(routes(run, lacked, "a") == "global") > 0.85
    assert np.mean(run.predict(lacked, "a").labels == y) > 0.9
    assert (routes(run, 20 * lacked, "a") == "abstain").all()
    assert run.predict(20 * lacked, "a").unfamiliar.all()
    assert run.predict(fed.pooled("validation").x).unfamiliar.mean() <= 0.02


def test_an_ambiguous_row_is_refused_only_on_request(specialised):
    fed, run = specialised
    x = fed["a"].validation.x
    usual = run.predict(x, "a")
    limit = np.median(usual.aleatoric)
    strict = replace(run, method=replace(run.method, ambiguity=1.0001 * limit / np.log(3)))
    expected = usual.unfamiliar | (usual.aleatoric > 1.0001 * limit)
    assert (strict.predict(x, "a").unfamiliar == expected).all()


def test_a_new_site_fits_its_own_head(specialised):
    new = fq.Federation.from_arrays({"d": clouds([0], 4, 200)}, classes=range(3))
    joined = specialised[1].join(new)
    assert np.mean(routes(joined, new["d"].validation.x, "d") == "local") >= 0.8
    assert "local" not in routes(joined, clouds([1], 5, 30)[0], "d")


def test_nothing_is_counted_or_fitted_on_under_five_patients():
    x, y = clouds([0], 0, 60)
    y[:20] = 1
    ids = {"a": np.r_[np.arange(20) % 4, np.arange(4, 44)]}
    fed = fq.Federation.from_arrays({"a": (x, y)}, ids, **ALL_TRAIN)
    run = fq.train(fed, FedPN(), rounds=1)
    assert run.fitted.shared["counts"].tolist() == [40, 1]
    assert not run.is_personal and set(routes(run, x, "a")) == {"global"}
