import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest

import fluqlite as fq
from tests.beds import random_sites


@pytest.fixture(scope="module")
def trained():
    mpl.use("agg")
    sites = dict(zip([r"$\bad$", "b", "_c"], random_sites().values(), strict=True))
    federation = fq.Federation.from_arrays(sites)
    yield fq.train(federation, fq.FedAvg(), rounds=4, validate_every=2), federation
    plt.close("all")


def test_by_site_draws_the_tables_values_and_names_stay_text(trained):
    table = fq.evaluate(*trained)
    ax = fq.plots.by_site(table, "nll")
    ax.figure.canvas.draw()
    intervals, points = ax.collections
    np.testing.assert_allclose(points.get_offsets()[:, 0], table["nll"])
    ends = np.array(intervals.get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[["nll_low", "nll_high"]])


def test_class_mix_draws_the_counts(trained):
    widths = [bar.get_width() for bar in fq.plots.class_mix(trained[1]).patches]
    assert widths == trained[1].class_counts().to_numpy().T.ravel().tolist()


def test_a_learning_curve_ends_at_the_overall_validation_loss(trained):
    before = dict(mpl.rcParams)
    (line,) = fq.plots.learning_curves({"FedAvg": trained[0]}).lines
    expected = fq.evaluate(*trained, "validation").loc["overall", "nll"]
    assert line.get_ydata()[-1] == pytest.approx(expected)
    assert dict(mpl.rcParams) == before


def test_a_sites_colour_does_not_depend_on_the_order():
    assert fq.plots.site_colors(["b", "a"]) == fq.plots.site_colors(["a", "overall", "b"])
