import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluqlite.data.partitions import IID, Dirichlet, Shards
from fluqlite.data.rows import Rows
from fluqlite.data.splits import SPLITS, deal_to_sites, split_site

SHARES = {"validation": 0.15, "calibration": 0.2, "test": 0.2}
patient_ids = st.lists(st.integers(0, 15), min_size=1, max_size=60)
share = st.sampled_from([0, 0.1, 0.33])


def numbered(count, ids=None):
    return Rows(np.arange(count), np.arange(count) % 2, None if ids is None else np.array(ids))


@given(patient_ids, share, share, share, st.integers(0, 99))
def test_each_row_is_used_once_and_no_patient_is_divided(ids, validation, calibration, test, seed):
    shares = {"validation": validation, "calibration": calibration, "test": test}
    site = split_site(numbered(len(ids), ids), "a", seed=seed, **shares)
    assert sorted(np.concatenate([site[s].x for s in SPLITS])) == list(range(len(ids)))
    assert sum(site[s].patients for s in SPLITS) == len(set(ids))
    assert len(site.train) > 0
    assert all(len(site[name]) == 0 for name, value in shares.items() if value == 0)


def test_shares_count_patients_not_rows():
    ids = np.repeat(np.arange(100), np.arange(1, 101))
    site = split_site(
        numbered(len(ids), ids), "a", validation=0.1, calibration=0.2, test=0.3, seed=0
    )
    assert [site[s].patients for s in SPLITS] == [40, 10, 20, 30]


def test_the_split_follows_seed_and_site_but_not_labels():
    def held_out(rows, name="a", seed=0):
        return split_site(rows, name, seed=seed, **SHARES).test.x.tolist()

    rows = numbered(100)
    assert held_out(rows) == held_out(Rows(rows.x, np.zeros(100)))
    assert held_out(rows) != held_out(rows, seed=1)
    assert held_out(rows) != held_out(rows, name="b")


def test_other_shares_do_not_move_the_test_rows():
    first = split_site(numbered(100), "a", seed=0, **SHARES)
    second = split_site(numbered(100), "a", seed=0, validation=0, calibration=0.5, test=0.2)
    assert np.array_equal(first.test.x, second.test.x)


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ((0.7, 0.2, 0.1), "nothing to train"),
        ((0.5, 0.5, 0.5), "nothing to train"),
        ((-0.1, 0, 0), "validation must be"),
        ((0, np.nan, 0), "calibration must be"),
        ((0, 0, 20), "test must be"),
    ],
)
def test_bad_shares_are_refused(shares, message):
    with pytest.raises(ValueError, match=message):
        split_site(numbered(10), "a", seed=0, **dict(zip(SHARES, shares, strict=True)))


@given(patient_ids, st.sampled_from([IID(), Dirichlet(0.1), Shards(1)]), st.data())
def test_dealing_keeps_a_patient_at_one_site(ids, partition, data):
    rows, sites = numbered(len(ids), ids), data.draw(st.integers(1, len(set(ids))))
    members = deal_to_sites(rows, "classification", sites, partition, seed=0)
    assert len(members) == sites
    assert list(members) == sorted(members)
    assert sorted(np.concatenate(list(members.values()))) == list(range(len(ids)))
    assert sum(rows.take(index).patients for index in members.values()) == rows.patients


def test_dealing_refuses_what_cannot_work():
    with pytest.raises(TypeError, match="partition must be"):
        deal_to_sites(numbered(9), "classification", 2, "dirichlet", 0)
    with pytest.raises(ValueError, match="regression has none"):
        deal_to_sites(numbered(9), "regression", 2, Dirichlet(), 0)
