from dataclasses import replace

import numpy as np
import pytest

import fluqlite as fq
from fluqlite.conformal import (
    FCP,
    AveragedQuantiles,
    Local,
    Scope,
    SiteAndClass,
    TooFewScores,
    from_arrays,
    guarantees,
    split_threshold,
)
from tests.beds import random_federation
from tests.conformal.beds import error, with_scores


def site(rng, counts, top=(0.5, 1.0)):
    """Class c's scores are uniform on [0, top[c]]."""
    y = np.repeat([0, 1], counts)
    return with_scores(rng.random(len(y)) * np.take(top, y), y)


def test_every_site_and_class_is_covered_where_pooling_by_class_misses_one():
    rng, tops = np.random.default_rng(0), {"a": (0.2, 0.3), "b": (0.5, 1.0)}
    own, pooled = [], []
    for _ in range(200):
        sites = {"a": site(rng, (200, 200), tops["a"]), "b": site(rng, (39, 9), tops["b"])}
        for calibrator, found in ((SiteAndClass(), own), (FCP(per_class=True), pooled)):
            fitted = from_arrays(calibrator, sites).fitted
            found.append([np.minimum(fitted.at(n)["thresholds"] / tops[n], 1) for n in tops])
    assert (np.abs(np.mean(own, axis=0) - 0.9) < error(own) + 0.007).all()
    assert (np.mean(own, axis=0) >= 0.9 - error(own)).all()
    assert np.mean(pooled, axis=0)[1].max() < 0.5


def test_a_borrowed_threshold_covers_a_class_that_is_alike_at_all_sites():
    rng = np.random.default_rng(0)
    models = (
        from_arrays(SiteAndClass(), {"a": site(rng, (9, 16)), "b": site(rng, (40, 3))})
        for _ in range(300)
    )
    coverage = [model.fitted.at("b")["thresholds"][1] for model in models]
    assert np.mean(coverage) == pytest.approx(18 / 20, abs=error(coverage))


def test_the_table_says_which_guarantee_each_site_and_class_has():
    rng = np.random.default_rng(0)
    y = {"a": np.repeat([0, 1, 2], (30, 12, 2)), "b": np.repeat([0, 1, 2], (9, 3, 1))}
    sites = {name: (rng.dirichlet([1, 1, 1], len(own)), own) for name, own in y.items()}
    with pytest.warns(TooFewScores, match="9 are needed, but there are 3 of the class 'rare'"):
        model = from_arrays(SiteAndClass(exact=True), sites, classes=["well", "ill", "rare"])
    table = guarantees(model)
    assert table["scope"].unstack().loc[
        ["a", "b", "overall"], ["well", "ill", "rare"]
    ].to_numpy().tolist() == [
        ["site", "site", "trivial"],
        ["site", "if alike", "trivial"],
        ["mixture", "if alike", "trivial"],
    ]
    assert table.loc["b", "patients"].tolist() == [9, 3, 1]
    assert table.loc["b", "more_needed"].tolist() == [0, 6, 8]
    assert "alike" in table["scope"]["b", "ill"].meaning
    ill = np.concatenate([1 - probs[own == 1, 1] for probs, own in sites.values()])
    assert table["threshold"]["b", "ill"] == split_threshold(ill, 0.1)
    assert table["threshold"]["a", "ill"] == split_threshold(ill[:12], 0.1)
    assert "5 of the 6 pairs" in model.guarantee
    assert "With no site named, it holds only if" in model.guarantee


def test_own_from_raises_the_number_of_cases_for_an_own_threshold():
    rng = np.random.default_rng(0)
    model = from_arrays(
        SiteAndClass(own_from=50), {"a": site(rng, (50, 49)), "b": site(rng, (60, 60))}
    )
    assert guarantees(model).loc["a", "scope"].tolist() == [Scope.SITE, Scope.IF_ALIKE]


def test_no_guarantee_is_stated_for_predictions_that_it_does_not_cover():
    federation = random_federation((400, 400), validation=0, calibration=0.5, test=0.1)
    run = fq.train(federation, fq.FedAvg(), rounds=1)

    def scopes(calibrator, sites=federation):
        return set(guarantees(fq.calibrate(run, sites, calibrator))["scope"])

    assert scopes(FCP()) == {"mixture"}
    assert scopes(Local()) == {"site"}
    assert scopes(AveragedQuantiles()) == {"none"}
    assert scopes(SiteAndClass(), replace(federation, exchangeable=False)) == {"none"}
    with pytest.warns(UserWarning, match="guarantee does not cover that site"):
        fq.calibrate(run, federation, Local()).predict(np.zeros((1, 5)), "elsewhere")
    with pytest.raises(ValueError, match="no conformal sets"):
        guarantees(run)
