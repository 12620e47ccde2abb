"""One message, a noisy channel and lying sites."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import betainc

import fluqlite as fq
from fluqlite import conformal as cp
from fluqlite.conformal import FCP, WFCP, FedCPQQ, RobFCP, TooFewScores, one_shot_ranks
from fluqlite.conformal.one_shot import equal_coverage, unequal_coverages
from tests.conformal.beds import calibrated, error, threshold


def counted_coverage(sizes, ranks, k):
    """The chance that a new uniform score is covered, by counting orderings."""
    total, missed = sum(sizes), Fraction(0)
    for below in itertools.product(*(range(size + 1) for size in sizes)):
        if sum(b >= rank for b, rank in zip(below, ranks, strict=True)) >= k:
            missed += Fraction(
                math.prod(map(math.comb, sizes, below)), math.comb(total, sum(below))
            )
    return 1 - missed / (total + 1)


def test_mean_coverages_equal_a_count_of_orderings():
    assert counted_coverage([4] * 3, [3] * 3, 2) == Fraction(3039, 5005)
    for rank, k in itertools.product(range(1, 5), range(1, 4)):
        expected = counted_coverage([4] * 3, [rank] * 3, k)
        assert equal_coverage(3, 4, rank, k) == pytest.approx(float(expected), abs=1e-11)
    sizes, ranks = (3, 10, 20), (3, 10, 19)
    expected = [float(counted_coverage(sizes, ranks, k)) for k in (1, 2, 3)]
    assert unequal_coverages(sizes, ranks) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(("sites", "size", "k"), [(100, 1000, 50), (100, 1000, 1), (30, 10**6, 28)])
def test_both_quadratures_stay_accurate_for_large_sites(sites, size, k):
    rank = size * 9 // 10

    def above(t):
        return 1 - betainc(k, sites + 1 - k, betainc(rank, size + 1 - rank, t))

    points = 0.9 + np.arange(-8, 9) * 0.15 / size**0.5
    expected = quad(above, 0, 1, points=points, epsabs=1e-13, epsrel=1e-13, limit=500)[0]
    assert equal_coverage(sites, size, rank, k) == pytest.approx(expected, abs=1e-10)
    assert unequal_coverages([size] * sites, [rank] * sites)[k - 1] == pytest.approx(
        expected, abs=1e-10
    )


@pytest.mark.parametrize(("sites", "size"), [(10, 20), (5, 10), (1, 19), (40, 3), (7, 60)])
def test_equal_sites_get_the_pair_of_lowest_sufficient_coverage(sites, size):
    pairs = itertools.product(range(1, size + 1), range(1, sites + 1))
    table = [(equal_coverage(sites, size, *pair), *pair) for pair in pairs]
    chosen = one_shot_ranks([size] * sites)
    best = min(row for row in table if row[0] >= 0.9 - 1e-10)
    assert (chosen.coverage, chosen.at_sites[0], chosen.at_server) == best


@pytest.mark.parametrize("sizes", [[20] * 10, [10, 20, 40], [3, 5, 0, 12, 30, 8]])
def test_one_shot_coverage_is_as_computed_where_a_median_of_plain_quantiles_falls_short(sizes):
    rng, ours, naive = np.random.default_rng(0), [], []
    for _ in range(400):
        scores = [rng.random(size) for size in sizes]
        model = calibrated(FedCPQQ(exact=True), scores)
        ours.append(threshold(model))
        naive.append(np.median([np.quantile(own, 0.9) for own in scores if len(own)]))
    assert model.fitted.shared["mean_coverage"] >= 0.9
    assert np.mean(ours) == pytest.approx(model.fitted.shared["mean_coverage"], abs=error(ours))
    assert np.mean(naive) < 0.89


def test_one_shot_says_when_no_ranks_suffice():
    with pytest.warns(TooFewScores, match="there are 8 at 2 sites"):
        assert threshold(calibrated(FedCPQQ(), np.full((2, 4), 0.5))) == np.inf


def channel(sigma, **options):
    """The settings that give this noise for one site of 199 scores, which is always heard."""
    snr = (199 / 200 / sigma / 1e-3) ** 2 / 20
    return WFCP(snr_db=10 * np.log10(snr), min_gain=1e-3, **options)


@pytest.mark.filterwarnings("ignore::fluqlite.conformal.TooFewScores")
def test_wfcp_covers_on_a_noisy_channel_and_without_its_correction_does_not():
    rng, found = np.random.default_rng(0), []
    methods = [channel(0.04), channel(0.12), channel(0.12, corrected=False), channel(1e-9)]
    for seed in range(300):
        scores = [rng.random(199)]
        models = [calibrated(method, scores, seed=seed) for method in methods]
        found.append([min(threshold(model), 1) for model in models])
    noisy, loud, uncorrected, silent = np.mean(found, axis=0)
    assert models[0].fitted.shared["corrected_alpha"] == pytest.approx(0.02)
    assert 0.9 <= noisy < 0.96
    assert uncorrected < 0.9 - error(found)[2] < loud
    assert silent == pytest.approx(0.925, abs=error(found)[3])  # half a bin above the target
    assert models[2].guarantee is None


def test_wfcp_hears_only_strong_sites_and_gives_full_sets_when_the_noise_is_too_loud():
    scores = np.random.default_rng(0).random((300, 5))
    state = calibrated(WFCP(min_gain=1), scores).fitted.shared
    assert state["sites"] == pytest.approx(300 / np.e, abs=25)
    assert state["patients"] == 5 * state["sites"]
    for deaf in (WFCP(snr_db=-40), WFCP(min_gain=9)):
        with pytest.warns(TooFewScores, match="on this channel"):
            assert threshold(calibrated(deaf, scores)) == np.inf


LIARS = [f"s{k:02}" for k in range(8)]
ATTACKS = [cp.CoverageAttack, cp.EfficiencyAttack, cp.GaussianAttack, cp.CopyAttack]


@pytest.mark.parametrize(
    ("attack", "unprotected"), list(zip(ATTACKS, [0.836, 1, 0.975, 0.902], strict=True))
)
def test_rob_fcp_covers_when_forty_percent_lie(attack, unprotected):
    rng, found = np.random.default_rng(0), []
    dropped = []
    methods = [RobFCP(liars=liars, attack=attack(LIARS)) for liars in (0, 8, None)]
    for seed in range(25):
        scores = rng.random((20, 500))
        models = [calibrated(method, scores, seed=seed) for method in methods]
        found.append([threshold(model) for model in models])
        if attack is not cp.CopyAttack:
            assert models[1].fitted.shared["kept"].tolist() == [False] * 8 + [True] * 12
            assert not models[2].fitted.shared["kept"][:8].any()
            dropped.append(20 - models[2].fitted.shared["kept"].sum())
    assert np.mean(found, axis=0)[0] == pytest.approx(unprotected, abs=0.015)
    assert np.mean(found, axis=0)[1:] == pytest.approx([0.902, 0.902], abs=0.008)
    assert attack is cp.CopyAttack or np.median(dropped) == 8
    assert models[0].guarantee is None
    assert "not an exact guarantee" in models[2].guarantee


def test_dropping_nobody_is_fcp_and_a_huge_site_cannot_outvote_the_rest():
    rng = np.random.default_rng(0)
    scores = [*rng.random((8, 100)), np.floor(20 * rng.random(50_000)) / 20 + 1e-6]
    assert threshold(calibrated(RobFCP(liars=0), scores)) == threshold(calibrated(FCP(), scores))
    state = calibrated(RobFCP(liars=1), scores).fitted.shared
    assert (state["kept"][-1], state["patients"]) == (True, 7 * 100 + 200)


def test_bad_attacks_name_their_cause():
    scores = np.full((4, 20), 0.5)
    for method, cause in (
        (RobFCP(liars=2), "fewer than half"),
        (RobFCP(attack=cp.CopyAttack(["x"])), "did not report"),
        (RobFCP(attack=cp.CopyAttack(LIARS[:4])), "one site honest"),
    ):
        with pytest.raises(ValueError, match=cause):
            calibrated(method, scores)


@pytest.mark.filterwarnings("ignore::fluqlite.conformal.TooFewScores")
@pytest.mark.parametrize(
    "method",
    [RobFCP(attack=cp.GaussianAttack(["west"]), score=cp.LAC()), cp.DPFedCP(score_noise=1)],
)
def test_methods_that_draw_noise_conform(method):
    fq.testing.check(method)
