import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest
from sklearn import metrics as sklearn

import fluqlite as fq
from fluqlite.metrics.intervals import estimate, patient_sums
from tests.beds import passthrough, random_federation

SHARES = {"validation": 0, "calibration": 0.3, "test": 0.6}


def scored(classes=3, sizes=(300, 90, 150)):
    federation = random_federation(sizes, (classes,), classes, **SHARES)
    for site in federation.sites.values():
        for rows in (site.calibration, site.test):
            rows.x[:] = rows.x[:, ::-1] + np.eye(classes)[rows.y]
    return fq.calibrate(passthrough(federation), federation, fq.conformal.FCP(0.2)), federation


@pytest.mark.parametrize("classes", [2, 3])
def test_each_row_equals_the_measures_of_its_rows(classes):
    model, federation = scored(classes)
    table = fq.evaluate(model, federation, exact=True, per_class=True)
    assert table.index.tolist() == ["s0", "s1", "s2", "overall"]
    for site, row in table.iterrows():
        rows = federation.pooled("test") if site == "overall" else federation[site].test
        prediction, y = model.predict(rows.x), rows.y
        probs = prediction.probs[:, 1] if classes == 2 else prediction.probs
        assert row["auroc"] == approx(sklearn.roc_auc_score(y, probs, multi_class="ovr"))
        assert row["nll"] == approx(sklearn.log_loss(y, probs))
        assert row["brier"] == approx(sklearn.brier_score_loss(y, probs))
        assert row["ece"] == approx(fq.metrics.ece(probs, y))
        assert row["coverage"] == approx(prediction.sets[np.arange(len(y)), y].mean())
        assert row["coverage[1]"] == approx(prediction.sets[y == 1, 1].mean())
        assert row["set_size"] == approx(prediction.sets.sum(axis=1).mean())
        assert row["empty_sets"] == approx(np.mean(~prediction.sets.any(axis=1)))
        test = binomtest(int(np.sum(prediction.labels == y)), len(y))
        expected = [test.statistic, *test.proportion_ci(method="wilson")]
        assert row[["accuracy", "accuracy_low", "accuracy_high"]].tolist() == approx(expected)


def test_the_grid_changes_only_the_overall_auroc_and_only_slightly():
    model, federation = scored()
    on_grid, exact = (fq.evaluate(model, federation, exact=exact) for exact in (False, True))
    assert on_grid.iloc[:-1].equals(exact.iloc[:-1])
    np.testing.assert_allclose(on_grid.iloc[-1], exact.iloc[-1], atol=3e-4)


def test_intervals_agree_with_resampling_patients():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(300), rng.integers(1, 8, 300))
    y = rng.integers(2, size=300)[patient]
    logit = (rng.normal(size=300)[patient] + rng.normal(0, 0.3, len(y)) + 2 * y - 1)[:, None]
    sites = {"a": (np.hstack([0 * logit, logit]), y)}
    federation = fq.Federation.from_arrays(
        sites, {"a": patient}, validation=0, calibration=0, test=0.99
    )
    model, rows = passthrough(federation), federation["a"].test
    row, probs = fq.evaluate(model, federation).loc["overall"], model.predict(rows.x).probs
    members = [np.flatnonzero(rows.patient == p) for p in range(rows.patients)]
    draws = [np.concatenate([members[p] for p in rng.integers(297, size=297)]) for _ in range(500)]
    for name in ("accuracy", "auroc", "nll", "brier"):
        values = [getattr(fq.metrics, name)(probs[draw], rows.y[draw]) for draw in draws]
        width = row[f"{name}_high"] - row[f"{name}_low"]
        assert width == approx(2 * 1.96 * np.std(values), rel=0.12)


def test_a_skewed_mean_is_covered_about_95_times_in_100():
    terms, patient = np.random.default_rng(0).exponential(size=(2000, 60)), np.arange(60)
    ends = np.array([estimate(patient_sums(t, np.ones(60), patient), "positive") for t in terms])
    assert np.mean((ends[:, 1] <= 1) & (ends[:, 2] >= 1)) == approx(0.95, abs=0.02)


def test_one_class_and_empty_sites_are_undefined_and_shown_so():
    model, federation = scored(2, sizes=(300, 90, 1))
    federation["s1"].test.y[:] = 1
    table = fq.evaluate(model, federation)
    assert table["auroc"].isna().tolist() == [False, True, True, False]
    assert np.isfinite(table.loc["s1", "ece"])
    text = fq.format_table(table, ["accuracy", "auroc", "nll"], intervals=False)
    assert text.loc["s1", "auroc"] == text.loc["s2", "accuracy"] == "undefined"
    assert text.loc["worst site", "accuracy"] == f"{table['accuracy'][:2].min():.2f}"
    assert text.loc["worst site", "nll"] == f"{table['nll'][:2].max():.2f}"


def test_an_auroc_that_rests_on_one_case_has_a_wide_interval():
    model, federation = scored(2)
    rows = federation["s1"].test
    rows.y[:] = np.arange(len(rows)) == model.predict(rows.x).probs[:, 1].argmax()
    row = fq.evaluate(model, federation).loc["s1"]
    assert row["auroc"] == approx(1)
    assert row["auroc_low"] == approx(binomtest(1, 1).proportion_ci(method="wilson").low)


def test_regression_and_segmentation_have_their_own_measures():
    federation = fq.testing.small_federation("regression")
    run, rows = fq.train(federation, fq.FedAvg(), rounds=2), federation.pooled("test")
    row, predicted = fq.evaluate(run, federation).loc["overall"], run.predict(rows.x).mean
    assert row["rmse"] == approx(sklearn.root_mean_squared_error(rows.y, predicted), rel=1e-5)
    assert row["mae"] == approx(sklearn.mean_absolute_error(rows.y, predicted), rel=1e-5)
    federation = fq.testing.small_federation("segmentation")
    run, rows = fq.train(federation, fq.FedAvg(), rounds=2), federation["north"].test
    masks, patients = run.predict(rows.x).labels, [rows.ids == p for p in np.unique(rows.ids)]
    dice = np.mean([sklearn.f1_score(rows.y[p].ravel(), masks[p].ravel()) for p in patients])
    assert fq.evaluate(run, federation).loc["north", "dice"] == approx(dice)
    model = fq.calibrate(run, federation, fq.conformal.RiskControl(0.3))
    sets, ill = model.predict(rows.x).sets, [p for p in patients if rows.y[p].any()]
    inside = np.mean([sklearn.recall_score(rows.y[p].ravel(), sets[p].ravel()) for p in ill])
    assert fq.evaluate(model, federation).loc["north", "coverage"] == approx(inside)


def test_missing_rows_and_other_data_are_refused():
    model, federation = scored()
    with pytest.raises(ValueError, match="No site has validation rows"):
        fq.evaluate(model, federation, "validation")
    with pytest.raises(ValueError, match="differ in their shape"):
        fq.evaluate(model, random_federation(test=0.2))
