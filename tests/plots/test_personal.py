import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fluqlite as fq
from fluqlite.plots import personal, site_colors


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_lines_hold_the_tables_values_in_the_sites_colours():
    table = pd.DataFrame({"own": [1.0, 5.0], "pooled": [2.0, 4.0]}, index=["b", "a"])
    lines = personal.shrinkage(table, "rate").lines
    assert [list(line.get_ydata()) for line in lines] == [[1, 2], [5, 4]]
    assert lines[0].get_color() == site_colors("ab")["b"]
    lines = personal.method_curves(table, "x", "y", errors=table / 10).lines
    assert [list(line.get_ydata()) for line in lines] == [[1, 5], [2, 4]]


def test_bands_reach_196_standard_deviations():
    grid, ones = np.arange(3.0), np.ones(3)
    prediction = fq.Prediction(mean=0 * ones, std=3 * ones, epistemic=4 * ones)
    ax = personal.regression_band(grid, prediction, grid, grid, "red", fq.plots.figure())
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in ax.collections[:2]]
    assert tops == pytest.approx([2 * 1.96, 3 * 1.96])


def test_a_risk_map_per_model():
    grid = np.stack(np.meshgrid([0, 1.0], [0, 1.0]), axis=-1)
    risks = dict.fromkeys(("one", "two"), np.linspace(0, 1, 4))
    axes = personal.risk_maps(grid, risks, grid[0], np.array([0, 1]), ["age", "rate"])
    assert [ax.get_title() for ax in axes] == ["one", "two"]
