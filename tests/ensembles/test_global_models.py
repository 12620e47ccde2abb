import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite.ensembles import GlobalEnsemble
from tests.beds import bed_g, random_federation


def test_each_member_takes_fedavgs_step_from_its_own_start():
    """One step of 0.1 on bed G takes t to t - 0.1 (2.5 t - 8.5)."""
    options = {"model": lambda: nn.Linear(1, 1, bias=False), "standardize": False}
    local = fq.LocalTraining(steps=1, lr=0.1, momentum=0)
    before, after = (
        fq.train(bed_g(), GlobalEnsemble(4), local=local, rounds=rounds, **options).predict([[1.0]])
        for rounds in (0, 1)
    )
    assert len(np.unique(before.samples)) == 4
    assert after.samples == pytest.approx(0.75 * before.samples + 0.85)
    assert after.epistemic == pytest.approx(0.75**2 * before.samples.var(), rel=1e-4)


def test_the_first_member_is_fedavg_and_traffic_grows_with_the_members():
    fed = random_federation()
    ours, plain = (fq.train(fed, method, rounds=2) for method in (GlobalEnsemble(3), fq.FedAvg()))
    first = ours.fitted.shared["members"]["parameters"][0]
    assert torch.allclose(first, plain.fitted.shared["parameters"], atol=1e-5)
    two_more_models_both_ways = 2 * 2 * first.nbytes * len(fed.sites) * 2
    assert ours.ledger.total() - plain.ledger.total() == two_more_models_both_ways
