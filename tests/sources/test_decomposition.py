import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import entropy

import fluqlite as fq
from fluqlite.sources import Dials, HierarchicalEnsemble, decompose, split_entropy
from tests.beds import ALL_TRAIN, random_federation, slope, theta, train_on_g

YES, NO, COIN = [0, 1], [1, 0], [0.5, 0.5]


@pytest.mark.parametrize(
    ("sites", "part"),
    [([[COIN, COIN]] * 2, 0), ([[YES, NO]] * 2, 1), ([[YES, YES], [NO, NO]], 2)],
)
def test_one_coin_toss_of_uncertainty_can_be_of_each_kind(sites, part):
    parts = split_entropy(np.array(sites)[:, :, None])
    assert np.ravel(parts) == approx(np.log(2) * np.append(np.eye(3)[part], 1))


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 4))
def test_the_parts_are_mean_divergences_and_add_up(seed, sites, members):
    rng = np.random.default_rng(seed)
    probs, weights = rng.dirichlet([0.5] * 3, (sites, members, 5)), rng.random(sites) + 0.1
    parts, own = split_entropy(probs, weights), probs.mean(axis=1)
    overall = np.average(own, 0, weights)
    within = entropy(probs, own[:, None], axis=-1).mean(axis=1)
    assert parts.model == approx(np.average(within, 0, weights), abs=1e-9)
    between = np.average(entropy(own, overall, axis=-1), 0, weights)
    assert parts.between_sites == approx(between, abs=1e-9)
    assert sum(parts[:3]) == approx(entropy(overall, axis=-1)) and np.min(parts) >= 0


def test_any_model_is_decomposed_and_a_tempered_ensemble_refused():
    federation = random_federation(validation=0.3)
    x = federation.pooled("test").x
    plain, personal = (fq.train(federation, m, rounds=2) for m in (fq.FedAvg(), fq.FineTuning()))
    assert decompose(plain, x).data == approx(entropy(plain.predict(x).probs, axis=1))
    parts = decompose(personal, x)
    assert parts.model == approx(0) and parts.between_sites.min() > 0
    ensemble = fq.train(federation, HierarchicalEnsemble(2))
    with pytest.raises(ValueError, match="before that calibration"):
        decompose(fq.calibrate(ensemble, federation, fq.TemperatureScaling()), x)
    with pytest.raises(ValueError, match="sites, members, rows, classes"):
        split_entropy(np.full((2, 2), 0.5))


def test_members_scatter_as_the_bootstrap_of_patients_says():
    # Sixteen patients have two equal rows each. The mean of y has variance 1 / 16.
    y, ids = np.repeat([1.0, 3.0], 16), np.arange(32) // 2
    federation = fq.Federation.from_arrays(
        {"a": (np.ones((32, 1)), y)}, {"a": ids}, task="regression", **ALL_TRAIN
    )
    local = fq.LocalTraining(lr=0.3, momentum=0)
    method, options = HierarchicalEnsemble(300, epochs=0), {"rounds": 15, "standardize": False}
    prediction = fq.train(federation, method, model=slope, local=local, **options).predict([[1.0]])
    assert prediction.mean == approx(2, abs=0.05)
    assert prediction.epistemic == approx(1 / 16, rel=0.25)


def test_without_resampling_it_is_a_global_ensemble_that_each_site_tunes():
    ours, theirs = (
        train_on_g(method, rounds=3, steps=1)
        for method in (HierarchicalEnsemble(2, bootstrap=False), fq.FineTuning())
    )
    for site in (None, "a", "b"):
        assert theta(ours, site) == approx(theta(theirs, site))
    assert not torch.equal(*(ours.fitted.at(site)["members"]["parameters"] for site in "ab"))


def measured(seed=0, **dials):
    federation = random_federation((500, 400, 600), classes=2, seed=seed, test=0.2, calibration=0)
    local = fq.LocalTraining(steps=10, lr=0.05, weight_decay=0.01)  # equal work at any size
    model = fq.models.MLP((16,))
    return Dials(**dials).measure(federation, local=local, model=model, rounds=15, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_model_part_falls_with_ten_times_the_data(seed):
    assert measured(seed)["model"] < measured(seed, patients=0.1)["model"] / 3


@pytest.mark.parametrize("seed", range(3))
def test_the_data_part_rises_with_label_noise(seed):
    clean, some, much = (measured(seed, label_errors=share)["data"] for share in (0, 0.15, 0.3))
    assert clean + 0.1 < some < much - 0.05
    assert much > entropy([0.3, 0.7]) - 0.02  # no model can predict the flips


@pytest.mark.parametrize(
    ("dial", "part"),
    [
        ({"population": 0.9}, "between_sites"),
        ({"scanner": 1.0}, "between_sites"),
        ({"noise": 1.0}, "data"),
        ({"missing": 0.5}, "data"),
        ({"step_size": 8}, "model"),
        ({"bits": 1}, "model"),
        ({"personal_epochs": 20}, "between_sites"),
    ],
)
def test_each_dial_moves_its_part(dial, part):
    assert measured(**dial)[part] > 1.15 * measured()[part]
