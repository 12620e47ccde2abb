import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fluqlite as fq
from fluqlite.plots import ensembles as plots
from fluqlite.studies.cells import halved
from fluqlite.studies.ensembles import train_within
from tests.beds import ALL_TRAIN, random_federation


def test_bars_stand_at_the_means_and_routes_fill_a_row():
    table = pd.DataFrame({"method": ["b", "a", "b"], "nll": [1.0, 5.0, 3.0]})
    (ax,) = plots.repeats_by_method(table, {"nll": "loss"})
    assert [lines.get_segments()[0][0, 0] for lines in ax.collections[1::2]] == [2, 5]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    shares = pd.DataFrame({"local": [0.5], "global": [0.3], "abstain": [0.2]}, ["own"])
    assert [bar.get_x() for bar in plots.route_shares(shares).patches] == [0, 0.5, 0.8]
    plt.close("all")


def test_halving_averages_two_by_two_pixels():
    x = np.random.default_rng(0).random((6, 17, 16, 3))
    fed = halved(fq.Federation.from_arrays({"a": (x, [0, 1] * 3)}, **ALL_TRAIN))
    expected = x[:, :16].reshape(6, 8, 2, 8, 2, 3).mean(axis=(2, 4))
    assert fed.schema.shape == (8, 8, 3)
    assert fed["a"].train.x.sum(axis=0) == pytest.approx(expected.sum(axis=0), rel=1e-5)


@pytest.mark.parametrize("budget", ["equal compute", "equal traffic"])
def test_the_studys_budgets_give_equal_traffic(budget):
    fed, names = random_federation(), ("FedAvg", "global ensemble", "Fed-ensemble")
    totals = [train_within(fed, name, budget, 0, rounds=4).ledger.total() for name in names]
    assert totals == pytest.approx([totals[0]] * 3, rel=0.01)
