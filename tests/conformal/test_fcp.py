from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

import fluqlite as fq
from fluqlite.conformal import FCP, Local, TooFewScores, federated_threshold, split_threshold
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.data.splits import SiteData
from tests.beds import passthrough, random_federation

SHARES = {"validation": 0, "calibration": 0.4, "test": 0.3}


def with_calibration(rows_by_site, classes=2):
    """A federation whose inputs are logits, and whose calibration rows are the given ones."""
    filler = Rows(np.zeros((1, classes)), np.zeros(1, int))
    sites = {name: SiteData(filler, filler, rows, filler) for name, rows in rows_by_site.items()}
    names = tuple(map(str, range(classes)))
    return fq.Federation(sites, Schema("classification", (classes,), "table", names))


def rows_with_scores(scores, ids=None):
    return Rows(np.column_stack([0 * scores, logit(scores)]), np.zeros(len(scores), int), ids)


@pytest.mark.parametrize("sizes", [(91, 1, 1, 1, 1), (19, 19, 19, 19, 19), (7, 30, 12, 80, 25)])
def test_mean_coverage_of_the_mixture_lies_within_both_bounds(sizes):
    """Site k's scores are uniform on [k / 5, (k + 1) / 5], so coverage has a closed form."""
    rng, sizes = np.random.default_rng(0), np.array(sizes)
    weights, coverage, run = (sizes + 1) / (sizes + 1).sum(), {True: [], False: []}, None
    for _ in range(150):
        rows = {f"s{k}": rows_with_scores((k + rng.random(n)) / 5) for k, n in enumerate(sizes)}
        federation = with_calibration(rows)
        run = run or passthrough(federation)
        for exact, found in coverage.items():
            threshold = fq.calibrate(run, federation, FCP(exact=exact)).fitted.shared["thresholds"]
            found.append(weights @ np.clip(5 * threshold - np.arange(5), 0, 1))
    error = 3 * np.std(coverage[True]) / np.sqrt(150)
    assert 0.9 - error <= np.mean(coverage[True]) <= 0.9 + 5 / (sizes + 1).sum() + error
    assert (np.array(coverage[False]) >= coverage[True]).all()


def scores_of(model, rows, site=None):
    return 1 - model.predict(rows.x, site).probs[np.arange(len(rows)), rows.y]


def test_exact_thresholds_equal_those_of_plain_arrays():
    federation = random_federation(**SHARES)
    run = fq.train(federation, fq.FedAvg(), rounds=3)
    scores = {name: scores_of(run, site.calibration) for name, site in federation.sites.items()}
    shared = fq.calibrate(run, federation, FCP(exact=True)).fitted.shared
    assert shared["thresholds"] == federated_threshold(list(scores.values()), 0.1)
    local = fq.calibrate(run, federation, Local(exact=True)).fitted
    own = {name: split_threshold(values, 0.1) for name, values in scores.items()}
    assert {name: local.at(name)["thresholds"] for name in scores} == own
    assert local.shared["thresholds"] == max(own.values())


def test_personal_and_global_models_are_each_calibrated():
    federation = random_federation(**SHARES)
    run = fq.train(federation, fq.FineTuning(epochs=20), rounds=2)
    fitted = fq.calibrate(run, federation, FCP(exact=True)).fitted
    sites = federation.sites.items()
    personal = [scores_of(run, site.calibration, name) for name, site in sites]
    shared = [scores_of(run, site.calibration) for _, site in sites]
    assert fitted.at("s1")["thresholds"] == federated_threshold(personal, 0.1)
    assert fitted.at(None)["thresholds"] == federated_threshold(shared, 0.1)


def test_too_few_patients_give_full_sets_however_many_rows_they_have():
    scores = np.random.default_rng(0).random(80)
    federation = with_calibration({"a": rows_with_scores(scores, ids=np.arange(80) // 10)})
    with pytest.warns(TooFewScores, match="9 are needed, but there are 8"):
        model = fq.calibrate(passthrough(federation), federation, FCP())
    assert model.predict([[0, 900], [0, -900]]).sets.all()


@pytest.mark.parametrize("cls", [FCP, Local])
def test_a_class_absent_from_calibration_keeps_its_column_and_is_always_included(cls):
    rows = Rows(np.tile([5.0, 0, 0], (60, 1)), np.arange(60) % 2 * 2)
    federation = with_calibration({"a": rows}, classes=3)
    with pytest.warns(TooFewScores, match="0 of the class '1'"):
        model = fq.calibrate(passthrough(federation), federation, cls(per_class=True))
    assert model.predict([[0, -900, 9]], "a").sets.tolist() == [[False, True, True]]


def test_per_class_calibration_covers_a_rare_class_that_overall_calibration_misses():
    rng = np.random.default_rng(0)
    y = (rng.random(60_000) < 0.05).astype(int)
    signal = rng.normal(1.5 * y)
    x = np.column_stack([0 * signal, 1.5 * signal - 1.125 + logit(0.05)])
    federation = fq.Federation.from_pooled(x, y, sites=4, **SHARES)
    overall, by_class = (
        fq.evaluate(
            fq.calibrate(passthrough(federation), federation, fcp), federation, per_class=True
        )
        for fcp in (FCP(), FCP(per_class=True))
    )
    assert overall.loc["overall", "coverage"] == pytest.approx(0.9, abs=0.01)
    assert overall.loc["overall", "coverage[1]"] < 0.2
    assert by_class.loc["overall", "coverage[1]"] == pytest.approx(0.9, abs=0.04)


def test_ties_are_repeatable_and_an_empty_set_is_returned_and_counted():
    certain, split = [900.0, 0, 0], [900.0, 900, 0]
    federation = with_calibration({"a": Rows(np.tile(certain, (30, 1)), np.zeros(30, int))}, 3)
    model = fq.calibrate(passthrough(federation), federation, FCP())
    expected = [[True, False, False], [False, False, False]]
    assert model.predict([certain, split] * 2).sets.tolist() == expected * 2
    table = fq.evaluate(model, federation, exact=True)
    assert table.loc["a", ["empty_sets", "coverage"]].tolist() == [1, 0]


def test_the_grid_keeps_the_sets_of_a_very_confident_model_small():
    rng = np.random.default_rng(0)
    federation = with_calibration({"a": rows_with_scores(expit(rng.normal(-15, 5, 2000)))})
    run, x = passthrough(federation), rows_with_scores(expit(rng.normal(-15, 5, 20_000))).x
    exact, on_grid = (fq.calibrate(run, federation, FCP(exact=e)).predict(x).sets for e in (1, 0))
    assert (on_grid >= exact).all()
    assert on_grid.sum() < 1.01 * exact.sum()


def test_a_guarantee_states_its_scope_and_needs_one_pool():
    federation = random_federation((300, 300), **SHARES)
    run = fq.train(federation, fq.FedAvg(), rounds=1)
    assert run.guarantee is None
    assert "95%" in (stated := fq.calibrate(run, federation, FCP(0.05)).guarantee)
    assert "mixture" in stated
    assert "each site" in fq.calibrate(run, federation, Local()).guarantee
    assert fq.calibrate(run, replace(federation, exchangeable=False), FCP()).guarantee is None
