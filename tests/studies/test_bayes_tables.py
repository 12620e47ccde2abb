from dataclasses import dataclass

import numpy as np
import pytest

import fluqlite as fq
from fluqlite.studies.bayes_tables import compare, out_of_range, summarize


@dataclass(frozen=True)
class WantsPublic(fq.FedAvg):
    needs_public = True


def test_each_method_is_paired_with_fedavg_on_its_own_splits(tmp_path):
    methods = {"same": fq.FedAvg(), "same with public": WantsPublic(), "untrained": fq.FedAvg()}
    options = {"untrained": {"rounds": 0}}
    table = compare(
        "t", "test", methods, seeds=[0], tables=["breast-cancer"], options=options, folder=tmp_path
    )
    gaps = summarize(table).loc["breast-cancer", "auroc_gap"]
    assert gaps["same"] == gaps["same with public"] == 0
    assert gaps["untrained"] < -0.02
    assert sorted(table.loc[table["method"] == "FedAvg", "public"]) == [0, 0.1]


def test_a_quarter_of_the_columns_move_four_standard_deviations():
    fed = fq.datasets.load("breast-cancer")
    run, x = fq.train(fed, fq.FedAvg(), rounds=0), fed.pooled("validation").x
    far = out_of_range(x, run, np.random.default_rng(0))
    assert ((far != x).sum(axis=1) == 8).all()
    assert np.abs(run.prepared(far).numpy()[far != x]) == pytest.approx(4, abs=1e-3)
