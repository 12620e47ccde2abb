import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from fluqlite.conformal import cases_needed, plan
from fluqlite.conformal.ranks import conformal_rank


def test_a_plan_says_what_is_attainable_and_how_many_more_cases_it_takes():
    table = plan({"north": {"well": 19, "ill": 8}, "south": {"well": 40}})
    columns = ["patients", "highest_level", "attainable", "more_needed", "mean"]
    assert table.loc[("north", "well"), columns].tolist() == [19, 0.95, True, 0, 0.9]
    assert table.loc[("north", "ill"), columns].tolist() == [8, 8 / 9, False, 1, 1]
    assert table.loc[("south", "ill"), "more_needed"] == 9
    assert table.loc[("overall", "ill"), columns].tolist() == [8, 0.8, False, 10, 1]
    assert table.loc[("overall", "all classes"), "mean"] == 63 / 68
    assert plan(pd.Series({"a": 99}), 0.01)["attainable"].tolist() == [True, True]


def test_the_scatter_equals_that_of_simulated_calibrations():
    row = plan({"a": 50}).loc["a", "all classes"]
    coverage = np.sort(np.random.default_rng(0).random((20_000, 50)))[:, 45]
    expected = [coverage.mean(), *np.quantile(coverage, [0.05, 0.95])]
    np.testing.assert_allclose(row[["mean", "low", "high"]].astype(float), expected, atol=0.003)
    assert row["more_for_steady"] == cases_needed(tolerance=0.05) - 50


@pytest.mark.parametrize("sites", [1, 3])
def test_from_the_steady_size_on_coverage_is_rarely_far_too_low(sites):
    def risk(n):
        return binom.sf(conformal_rank(n, sites, 0.1) - 1, n, 0.87)

    needed = cases_needed(0.1, sites=sites, tolerance=0.03, confidence=0.95)
    assert risk(needed - 1) > 0.05
    assert max(map(risk, range(needed, needed + 300))) <= 0.05
    assert cases_needed(0.1, sites=sites) == 9 * sites


@pytest.mark.parametrize("counts", [{}, {"a": -1}, {"a": 2.5}, {"a": "many"}, {"overall": 3}, [3]])
def test_bad_counts_are_refused(counts):
    with pytest.raises((ValueError, TypeError), match=r"counts|overall"):
        plan(counts)
