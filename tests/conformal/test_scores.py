import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

import fluqlite as fq
from fluqlite.conformal import (
    APS,
    CQR,
    FCP,
    LAC,
    RAPS,
    SAPS,
    AbsoluteResidual,
    Local,
    PrototypeAPS,
    QuantileRegression,
    RiskControl,
    TooFewScores,
    federated_threshold,
    from_arrays,
)
from fluqlite.conformal.scores.uniforms import row_uniforms
from tests.beds import ALL_TRAIN, passthrough, random_federation
from tests.conformal.beds import calibrated_model, error, threshold

RANKED = [APS, RAPS, SAPS]
CLASS_SCORES = [
    LAC(),
    *(cls(randomized=r) for cls in RANKED for r in (True, False)),
    PrototypeAPS(),
]
every_class_score = pytest.mark.parametrize("score", CLASS_SCORES, ids=repr)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (LAC(), [0.8, 0.5, 0.7]),
        (APS(), [0.9, 0.25, 0.65]),
        (RAPS(), [0.92, 0.25, 0.66]),
        (RAPS(0.1, free_places=2), [1.0, 0.25, 0.65]),
        (SAPS(), [0.8, 0.25, 0.6]),
    ],
)
def test_scores_equal_those_worked_out_by_hand(score, expected):
    np.testing.assert_allclose(score(np.array([[0.2, 0.5, 0.3]]), 0.5), [expected])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from([2, 7, 40, 41, 200]), st.integers(0, 99))
def test_few_and_many_classes_are_ordered_alike_with_ties(classes, seed):
    weights = np.random.default_rng(seed).integers(1, 4, classes)
    probs = weights / weights.sum()
    order = sorted(range(classes), key=lambda c: (-probs[c], c))
    expected = [probs[order[: order.index(c) + 1]].sum() + order.index(c) for c in range(classes)]
    np.testing.assert_allclose(RAPS(penalty=1)(probs[None], 1)[0], expected)


def test_row_uniforms_are_uniform_and_depend_on_the_values_and_the_seed_alone():
    x = np.indices((40, 40, 10)).reshape(3, -1).T
    u = row_uniforms(x, 0)
    assert kstest(u, "uniform").pvalue > 0.01
    assert abs(np.corrcoef([u, row_uniforms(x, 1), np.roll(u, 1), *x.T])[0, 1:]).max() < 0.03
    for same in (x.astype(np.uint8), np.asfortranarray(x * 1.0), np.where(x, x, -0.0)):
        np.testing.assert_array_equal(row_uniforms(same, 0), u)
    assert row_uniforms(np.array([[np.nan]]), 0) == row_uniforms(-np.array([[np.nan]]), 0)


@every_class_score
def test_every_score_covers_and_a_set_depends_on_its_own_row_alone(score):
    rng = np.random.default_rng(0)
    (probs, y), other, coverage = calibrated_model(rng, 4000), calibrated_model(rng, 100), []
    for _ in range(150):
        sites = {"a": calibrated_model(rng, 19), "b": calibrated_model(rng, 29)}
        model = from_arrays(FCP(score=score, exact=True), sites, validation={"a": other})
        sets = model.predict(probs).sets
        coverage.append(sets[np.arange(4000), y].mean())
    assert np.mean(coverage) == pytest.approx(45 / 49, abs=error(coverage) + 0.01)
    np.testing.assert_array_equal(model.predict(probs[::-7]).sets, sets[::-7])
    np.testing.assert_array_equal(model.predict(probs[5:6]).sets, sets[5:6])


@every_class_score
def test_eight_scores_give_full_sets_and_an_absent_class_is_always_included(score):
    probs, y = np.random.default_rng(0).dirichlet([5, 1, 5], 60), np.arange(60) % 2 * 2
    with pytest.warns(TooFewScores, match="9 are needed, but there are 8"):
        few = from_arrays(FCP(score=score), (probs[:8], y[:8]), validation=(probs, y))
    assert few.predict([[1, 0, 0]]).sets.all()
    with pytest.warns(TooFewScores, match="0 of the class '1'"):
        model = from_arrays(FCP(per_class=True, score=score), (probs, y), validation=(probs, y))
    assert model.predict([[1, 0, 0], [0, 0, 1]]).sets[:, 1].all()


@every_class_score
def test_per_class_calibration_covers_a_class_of_five_percent(score):
    rng = np.random.default_rng(0)
    y = (rng.random(60_000) < 0.05).astype(int)
    risk = 1 / (1 + 19 * np.exp(1.125 - 1.5 * rng.normal(1.5 * y)))
    cases, other = risk[30_000:][y[30_000:] == 1], (risk[:500], y[:500])
    calibrator = FCP(per_class=True, score=score)
    model = from_arrays(calibrator, (risk[500:30_000], y[500:30_000]), validation=other)
    assert model.predict(cases).sets[:, 1].mean() == pytest.approx(0.9, abs=0.03)


@every_class_score
@pytest.mark.parametrize("exact", [True, False])
def test_tied_scores_are_covered_and_repeatable(score, exact):
    probs, y = np.array([[1.0, 0, 0], [0.5, 0.5, 0]] * 20), np.tile([0, 1], 20)
    models = [
        from_arrays(FCP(score=score, exact=exact), (probs, y), validation=(probs, y)) for _ in "ab"
    ]
    first, second = (model.predict(probs).sets for model in models)
    assert first[np.arange(40), y].all()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[:2], first[2:4])


@pytest.mark.parametrize("cls", RANKED)
def test_at_one_threshold_the_randomized_set_lies_inside_the_plain_one(cls):
    probs = np.array([[1.0, 0, 0], [0.5, 0.5, 0], [0.2, 0.5, 0.3]])
    plain, randomized = (s(probs, s.uniforms(probs)) for s in (cls(randomized=False), cls()))
    for level in np.linspace(0, 1.5, 31):
        assert ((randomized <= level) <= (plain <= level)).all()
    assert (plain <= 0.4).tolist() == [[1, 0, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("score", [LAC(), APS(), RAPS(), SAPS()], ids=repr)
def test_an_empty_set_is_returned_and_counted(score):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(1, 5, 4000), np.zeros(4000)])
    federation = fq.Federation.from_pooled(x, np.zeros(4000, int), sites=2)
    model = fq.calibrate(passthrough(federation), federation, FCP(score=score))
    row = fq.evaluate(model, federation).loc["overall"]
    assert row["empty_sets"] == pytest.approx(0.1, abs=0.04)
    assert row["empty_sets"] + row["coverage"] == pytest.approx(1)


@every_class_score
@pytest.mark.parametrize(("sharpness", "noise"), [(2, 0), (30, 0), (30, 0.15), (12, 0.3)])
def test_the_grid_never_shrinks_a_set_and_adds_under_one_percent(score, sharpness, noise):
    rng = np.random.default_rng(0)
    probs, y = calibrated_model(rng, 12_000, sharpness=sharpness)
    y = np.where(rng.random(len(y)) < noise, np.argsort(-probs)[:, 1], y)  # confident errors
    held, other = (probs[:3000], y[:3000]), (probs[3000:3200], y[3000:3200])
    exact, on_grid = (
        from_arrays(FCP(score=score, exact=e), held, validation=other).predict(probs[3200:]).sets
        for e in (True, False)
    )
    assert (on_grid >= exact).all()
    assert on_grid.sum() < 1.01 * exact.sum()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("score", "half"), [(AbsoluteResidual(), 0), (CQR(), 1), (CQR(), 8)])
def test_the_grid_adds_under_one_percent_to_unbounded_scores(score, half, unit):
    y = unit * np.random.default_rng(0).standard_cauchy(2000)
    ends = np.tile([-half * unit, half * unit], (2000, 1))
    exact, on_grid = (
        np.diff(from_arrays(FCP(score=score, exact=e), (ends, y)).predict(ends[:1]).intervals)
        for e in (True, False)
    )
    assert exact <= on_grid < 1.01 * exact


def test_a_prototype_weight_of_zero_is_aps_and_prototypes_are_mean_training_features():
    federation = random_federation((200, 300), validation=0, calibration=0.3, test=0.2)
    run, x = fq.train(federation, fq.FedAvg(), rounds=2), federation.pooled("test").x
    plain, zero = (fq.calibrate(run, federation, FCP(score=s)) for s in (APS(), PrototypeAPS(0)))
    np.testing.assert_array_equal(plain.predict(x).sets, zero.predict(x).sets)
    train = federation.pooled("train")
    mean = run.features(train.x[train.y == 1]).mean(axis=0)
    found = zero.fitted.shared["prototypes"][1]
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("half", [0.3, 5])
def test_cqr_with_a_constant_width_gives_the_absolute_residual_interval(half):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=99)
    y, ends = mean + rng.normal(size=99), mean[:, None] + [-half, half]
    cqr = from_arrays(FCP(score=CQR(), exact=True), (ends, y))
    plain = from_arrays(FCP(exact=True), (mean, y), task="regression")
    assert threshold(cqr) == pytest.approx(np.sort(np.abs(y - mean))[89] - half)
    np.testing.assert_allclose(cqr.predict(ends).intervals, plain.predict(mean).intervals)
    low, high = cqr.predict([[0, 1]]).intervals[0]
    assert (low > high) == (half == 5)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_a_value_whose_score_ties_with_the_threshold_is_inside_its_interval(mean, y):
    model = from_arrays(FCP(exact=True), ([mean] * 9, [y] * 9), task="regression")
    low, high = model.predict([mean]).intervals[0]
    assert low <= y <= high


def test_quantile_regression_finds_the_quantiles_of_noise_that_grows():
    rng = np.random.default_rng(0)
    x = rng.random((6000, 1))
    y = 10 + x[:, 0] * rng.uniform(0, 4, 6000)
    federation = fq.Federation.from_pooled(x, y, sites=3, task="regression", **ALL_TRAIN)
    local = fq.LocalTraining(batch_size=200, lr=0.05, lr_decay=0.9)
    run = fq.train(federation, QuantileRegression(0.2), model=fq.models.MLP(()), local=local)
    found = run.predict([[0.5], [1.0]])
    np.testing.assert_allclose(found.intervals, [[10.2, 11.8], [10.4, 13.6]], atol=0.1)
    np.testing.assert_allclose(found.mean, [11, 12], atol=0.1)


def test_cqr_conforms_and_needs_a_model_with_intervals():
    fq.testing.check(FCP(score=CQR()), base=QuantileRegression())
    with pytest.raises(ValueError, match="QuantileRegression"):
        from_arrays(FCP(score=CQR()), (np.zeros(20), np.ones(20)))


def test_a_randomized_score_with_prototypes_conforms():
    fq.testing.check(Local(score=PrototypeAPS()))


def test_risk_control_with_one_pixel_per_patient_is_the_conformal_threshold():
    rng = np.random.default_rng(0)
    probs = {"a": rng.random((19, 1, 1)), "b": rng.random((29, 1, 1))}
    model = from_arrays(RiskControl(exact=True), {n: (p, p * 0 + 1) for n, p in probs.items()})
    assert threshold(model) == federated_threshold([1 - p.ravel() for p in probs.values()], 0.1)


def lesions(rng, patients):
    """Two slices per patient. Small lesions are harder to see, and a fifth have none."""
    size = rng.choice([0, 1, 2, 30, 30], patients)
    masks = np.arange(32) < size[:, None]
    probs = rng.random((patients, 32)) ** np.where(size > 2, 0.1, 1)[:, None]
    return probs.reshape(-1, 4, 4), masks.reshape(-1, 4, 4)


def missed(sets, masks):
    lost, size = ((m.reshape(-1, 32)).sum(axis=1) for m in (masks & ~sets, masks))
    return np.mean(lost[size > 0] / size[size > 0])


def test_risk_control_bounds_the_share_missed_per_patient_where_counting_pixels_fails():
    rng, ours, naive = np.random.default_rng(0), [], []
    probs, masks = lesions(rng, 4000)
    for _ in range(100):
        sites = {"a": lesions(rng, 60), "b": lesions(rng, 90)}
        ids = {name: np.arange(len(p)) // 2 for name, (p, _) in sites.items()}
        ours.append(missed(from_arrays(RiskControl(), sites, ids=ids).predict(probs).sets, masks))
        by_pixel = federated_threshold([1 - p[m] for p, m in sites.values()], 0.1)
        naive.append(missed(1 - probs <= by_pixel, masks))
    assert 0.07 < np.mean(ours) <= 0.1
    assert np.mean(naive) > 0.3
