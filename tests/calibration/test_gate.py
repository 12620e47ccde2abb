import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import logsumexp, softmax
from scipy.stats import entropy
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import fluqlite as fq
from fluqlite import calibration as c
from fluqlite.calibration.gaussians import fold
from fluqlite.conformal import TooFewScores
from fluqlite.testing.wire import Wire
from tests.beds import passthrough, random_federation, random_sites


def gate(federation, score=None, model=None, **options):
    return fq.calibrate(model or passthrough(federation), federation, fq.OODGate(score, **options))


def three_logits(sizes=(300, 200, 400), seed=0):
    return random_federation(sizes, shape=(3,), seed=seed, validation=0.25, calibration=0)


def test_scores_of_the_prediction_follow_their_formulas():
    federation = three_logits()
    z = federation.pooled("test").x
    probs, held = softmax(z, axis=1), -logsumexp(federation.pooled("validation").x, axis=1)
    standard = (-logsumexp(z, axis=1) - held.mean()) / held.std()
    for score, expected in (
        (c.MaxProbability(), 1 - probs.max(axis=1)),
        (c.Entropy(), entropy(probs, axis=1)),
        (c.Energy(), -logsumexp(z, axis=1)),
        (c.Combined([c.Energy(), c.Energy()]), standard + np.log(2)),
    ):
        prediction = gate(federation, score).predict(z)
        np.testing.assert_allclose(prediction.ood_score, expected, atol=1e-5)
        np.testing.assert_allclose(prediction.probs, probs, atol=1e-6)


def test_a_models_own_scores_are_passed_on_and_missing_ones_refused():
    federation = three_logits()
    x, ensemble = federation.pooled("test").x, fq.train(federation, fq.LocalOnly(), rounds=1)
    joint = fq.train(federation, fq.ensembles.GlobalEnsemble(2), rounds=1)
    first = gate(federation, c.MutualInformation(), joint)
    again = gate(federation, c.OwnScore(), first).predict(x)
    members = joint.predict(x).samples
    information = entropy(members.mean(axis=0), axis=1) - entropy(members, axis=2).mean(axis=0)
    assert again.ood_score == approx(information, abs=1e-9)
    assert gate(federation, model=ensemble).predict(10 * x).unfamiliar.mean() > 0.9
    for score, model, problem in (
        (c.MutualInformation(), None, "epistemic part"),
        (c.OwnScore(), None, "its own ood_score"),
        (c.Energy(), joint, "try Entropy"),
        (c.Mahalanobis(), ensemble, "InputDistance"),
    ):
        with pytest.raises(ValueError, match=problem):
            gate(federation, score, model)


@settings(max_examples=5)
@given(st.integers(0, 100), st.booleans())
def test_mahalanobis_from_sites_sums_equals_that_of_the_pooled_rows(seed, unit_length):
    federation = three_logits(seed=seed)
    train, x = federation.pooled("train"), federation.pooled("test").x
    known, new = (v / np.linalg.norm(v, axis=1)[:, None] ** unit_length for v in (train.x, x))
    pooled = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0).fit(known, train.y)
    covariance = pooled.covariance_ + 0.2 * pooled.covariance_.trace() / 3 * np.eye(3)
    apart = new[:, None] - pooled.means_
    expected = np.einsum("rci,ij,rcj->rc", apart, np.linalg.inv(covariance), apart).min(axis=1)
    scores = gate(federation, c.Mahalanobis(0.2, unit_length)).predict(x).ood_score
    np.testing.assert_allclose(np.expm1(scores), expected, atol=1e-4)


def test_no_sum_rests_on_fewer_than_five_patients():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y, ids = np.arange(400) < 100, np.arange(400)
    ids[y] %= 4  # many rows, of four patients
    x[y] += 1000
    federation = fq.Federation.from_arrays({"a": (x, y)}, {"a": ids}, calibration=0, test=0)
    assert federation["a"].train.y.sum() >= 25
    run = passthrough(federation)
    wire = Wire(federation, run.model)
    fq.calibrate(run, wire, fq.OODGate(c.Mahalanobis()))
    (sent,) = (message for message in wire.traffic if "scatter" in message)
    assert sent["counts"][1] == 0 and not sent["means"][1].any() and sent["scatter"].max() < 400
    with pytest.raises(ValueError, match="5 training patients"):
        gate(three_logits(sizes=(8, 8)), c.Mahalanobis())


def test_the_input_distance_of_a_table_by_hand():
    sites = random_sites(shape=(3,))
    sites["s2"][0][::2, 1] = np.nan
    federation = fq.Federation.from_arrays(sites, validation=0.4)
    x = federation.pooled("train").x
    present = (np.isfinite(x).sum(axis=0) + 1) / (len(x) + 2)
    row = np.nanmean(x, axis=0) + np.array([3, np.nan, -1]) * np.nanstd(x, axis=0)
    expected = 9 + 1 - 2 * np.log(present[0] * (1 - present[1]) * present[2])
    scores = gate(federation, c.InputDistance(), false_alarms=0.2).predict([row]).ood_score
    assert np.expm1(scores) == approx(expected, rel=1e-5)


def test_the_input_distance_of_images_sees_brightness_and_with_a_grid_layout():
    federation = fq.datasets.load("phantoms", sites=2, max_patients=600)
    run, x = fq.train(federation, fq.FedAvg(), rounds=0), federation.pooled("test").x
    with_grid, without = (gate(federation, c.InputDistance(grid), run) for grid in (3, 0))
    turned = x.transpose(0, 2, 1)
    assert with_grid.predict(turned).unfamiliar.all() and without.predict(x // 3).unfamiliar.all()
    assert without.predict(turned).unfamiliar.mean() < 0.2


def test_wide_features_are_folded_without_losing_any():
    features = np.random.default_rng(0).normal(size=(4, 1300))
    assert fold(features).shape == (4, 512) and fold(features[:0]).shape == (0, 512)
    assert fold(features).sum(axis=1) == approx(features.sum(axis=1))


def test_false_alarms_average_just_under_the_chosen_share():
    rates, fresh = [], np.random.default_rng(99).normal(size=(2000, 3))
    for seed in range(60):
        model = gate(three_logits((200, 200), seed), false_alarms=0.1)
        rates.append(model.predict(fresh).unfamiliar.mean())
    # Rank 92 of 100 scores leaves 9 / 101 above it, with a standard error of 0.004 over 60 runs.
    assert np.mean(rates) == approx(9 / 101, abs=0.012)


def test_a_site_unlike_the_others_needs_its_own_threshold():
    sites = random_sites((6000, 1500, 20), shape=(3,))
    sites["s1"][0][:] *= 2
    federation = fq.Federation.from_arrays(sites, validation=0.35, calibration=0, test=0.35)
    shared, own = (gate(federation, per_site=choice) for choice in (False, True))
    flagged = fq.evaluate(shared, federation)["flagged"]
    assert flagged["overall"] == approx(0.05, abs=0.015) and flagged["s1"] > 0.15
    assert fq.evaluate(own, federation)["flagged"][:2].tolist() == approx([0.05] * 2, abs=0.025)
    assert set(own.fitted.personal) == {"s0", "s1"}


def test_empty_and_enormous_rows_are_flagged_and_constant_columns_do_no_harm():
    sites = random_sites((400, 300))
    for x, _ in sites.values():
        x[:, 2] = 7
    federation = fq.Federation.from_arrays(sites)
    model = gate(federation, model=fq.train(federation, fq.FedAvg(), rounds=2))
    rows = [[0, 0, 7, 0, 0], [np.nan] * 5, [1e30, 0, 7, 0, 0], [0, 0, 70, 0, 0]]
    assert model.predict(rows).unfamiliar.tolist() == [False, True, True, True]
    assert model.predict(np.zeros((0, 5))).unfamiliar.shape == (0,)


def test_too_few_validation_patients_flag_nothing_and_none_are_refused():
    with pytest.warns(TooFewScores, match="takes 38 validation patients, but there are 30"):
        model = gate(three_logits((60, 60)))
    assert not model.predict([[50, 0, 0]]).unfamiliar.any()
    with pytest.raises(ValueError, match="validation rows"):
        gate(random_federation(shape=(3,)))
    with pytest.raises(TypeError, match="score must be"):
        fq.OODGate(c.Energy)


def test_a_gate_with_finite_thresholds_conforms():
    fq.testing.check(
        fq.OODGate(false_alarms=0.3, per_site=True), only=["through_bytes", "save_and_load"]
    )
