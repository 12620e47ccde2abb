"""Ensembles whose members are trained by different sites."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fluqlite as fq
from fluqlite.ensembles import FedEnsemble, LocalEnsemble, SeveralCoordinators
from tests.beds import bed_g, random_federation, train_on_g

SITES = st.integers(1, 9).map(lambda count: [f"s{number}" for number in range(count)])


def members_on_g(method, **options):
    return train_on_g(method, **options).predict([[1.0]]).samples.ravel()


@pytest.mark.parametrize("method", [LocalEnsemble(), SeveralCoordinators(2)])
def test_members_that_never_meet_are_the_sites_own_fits(method):
    run = train_on_g(method, rounds=2, steps=100)
    for site in (None, "a"):
        prediction = run.predict([[1.0]], site)
        assert sorted(prediction.samples.ravel()) == pytest.approx([1, 4], abs=1e-4)
        assert prediction.epistemic == pytest.approx([1.5**2], abs=1e-3)


def test_local_members_start_apart_and_are_sent_once():
    options = {"model": lambda: nn.Linear(1, 1, bias=False), "standardize": False}
    start, later = (fq.train(bed_g(), LocalEnsemble(), rounds=r, **options) for r in (0, 5))
    assert start.predict([[1.0]]).epistemic > 0
    assert later.ledger.total() == start.ledger.total()


@given(SITES, st.integers(1, 6), st.integers(0, 3), st.integers(0, 99))
def test_in_each_block_every_site_trains_every_member_once(sites, members, block, seed):
    rounds = range(block * members + 1, (block + 1) * members + 1)
    turns = [FedEnsemble(members).assignment(sites, round, seed) for round in rounds]
    for site in sites:
        assert sorted(turn[site] for turn in turns) == list(range(members))


@given(SITES, st.integers(1, 9), st.integers(0, 99))
def test_groups_are_fixed_and_even(sites, members, seed):
    method = SeveralCoordinators(min(members, len(sites)))
    groups = method.assignment(sites, 1, seed)
    assert groups == method.assignment(sites[::-1], 7, seed)
    sizes = np.bincount(list(groups.values()), minlength=method.members)
    assert sizes.min() >= max(1, sizes.max() - 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_member_is_the_mean_of_the_sites_that_last_trained_it(seed):
    method, fits = FedEnsemble(3), {"a": 1.0, "b": 4.0}
    expected = {}
    for round in (1, 2):
        turn = method.assignment(["a", "b"], round, seed)
        expected |= {m: np.mean([fits[k] for k in fits if turn[k] == m]) for m in turn.values()}
    got = members_on_g(method, rounds=2, steps=150, seed=seed)  # without any untrained member
    assert got == pytest.approx([expected[m] for m in sorted(expected)], abs=1e-4)


@pytest.mark.parametrize("cls", [FedEnsemble, SeveralCoordinators])
def test_one_member_is_fedavg_and_more_cost_no_more_traffic(cls):
    fed = random_federation()
    one, three, plain = (fq.train(fed, m, rounds=3) for m in (cls(1), cls(3), fq.FedAvg()))
    only = one.fitted.shared["members"]["parameters"][0]
    assert torch.allclose(only, plain.fitted.shared["parameters"], atol=1e-6)
    assert three.ledger.total() == plain.ledger.total()


def test_more_coordinators_than_sites_are_refused():
    with pytest.raises(ValueError, match="a site for every coordinator"):
        fq.train(random_federation(), SeveralCoordinators(4))
