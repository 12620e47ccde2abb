import numpy as np
import pytest

from fluqlite.data.federation import Federation
from fluqlite.data.partitions import Dirichlet
from fluqlite.data.splits import SPLITS


def site(start, count):
    numbers = np.arange(start, start + count)
    return numbers[:, None].astype(float), numbers % 2


SITES = {"north": site(0, 100), "south": site(100, 40)}


def test_sizes_and_class_counts():
    fed = Federation.from_arrays(SITES)
    assert fed.sizes().to_numpy().tolist() == [[45, 15, 20, 20], [18, 6, 8, 8]]
    assert sum(map(fed.class_counts, SPLITS)).to_numpy().tolist() == [[50, 50], [20, 20]]
    assert repr(fed) == "Federation(arrays: 2 sites, 140 rows, classification)"


def test_rows_keep_their_labels():
    fed = Federation.from_pooled(*site(0, 200), sites=5, partition=Dirichlet(0.3))
    assert len(fed.sites) == 5
    assert all(np.array_equal(rows.x[:, 0] % 2, rows.y) for rows in map(fed.pooled, SPLITS))


def test_neither_order_nor_other_sites_change_a_split():
    fed = Federation.from_arrays(SITES, public=0.1)
    backwards = Federation.from_arrays(dict(reversed(SITES.items())), public=0.1)
    alone = Federation.from_arrays({"south": SITES["south"]}, public=0.1)
    assert np.array_equal(fed.public.x, backwards.public.x)
    for split in SPLITS:
        assert np.array_equal(fed.pooled(split).x, backwards.pooled(split).x)
        assert np.array_equal(fed["south"][split].x, alone["south"][split].x)


def test_public_patients_are_at_no_site():
    x, y = site(0, 300)
    fed = Federation.from_pooled(x, y, x[:, 0] // 3, sites=2, public=0.2)
    parts = [fed.public, *(s[split] for s in fed.sites.values() for split in SPLITS)]
    assert fed.public.patients == 20
    assert sum(len(set(rows.x[:, 0] // 3)) for rows in parts) == 100
    assert sum(map(len, parts)) == 300


def test_a_site_with_one_row_trains_on_it():
    fed = Federation.from_arrays({**SITES, "tiny": site(201, 1)}, public=0.9)
    assert fed.sizes().loc["tiny"].tolist() == [1, 0, 0, 0]
    assert fed["tiny"].train.y.tolist() == [1]


def test_later_changes_to_the_callers_array_do_not_reach_the_federation():
    x, y = site(1, 10)
    fed = Federation.from_arrays({"a": (x, y)}, validation=0, calibration=0, test=0)
    x[:] = 0
    assert fed["a"].train.x[:, 0].tolist() == list(range(1, 11))


def test_merging_keeps_the_splits():
    fed = Federation.from_arrays(SITES)
    merged = fed.merged()
    assert list(merged.sites) == ["pooled"]
    for split in SPLITS:
        expected = np.concatenate([fed["north"][split].x, fed["south"][split].x])
        assert np.array_equal(merged["pooled"][split].x, expected)


@pytest.mark.parametrize(
    ("sites", "options", "message"),
    [
        ({}, {}, "at least one site"),
        ({1: site(0, 9)}, {}, "non-empty text"),
        ({"overall": site(0, 9)}, {}, "No site can be called"),
        ({"a": site(0, 9)[0]}, {}, "must be a pair"),
        (SITES, {"ids": {"north": range(100)}}, "ids must map each"),
        (SITES, {"public": 1}, "public must be"),
    ],
)
def test_bad_arguments_are_refused(sites, options, message):
    with pytest.raises(ValueError, match=message):
        Federation.from_arrays(sites, **options)


def test_unknown_sites_and_splits_list_the_known_ones():
    fed = Federation.from_arrays(SITES)
    with pytest.raises(KeyError, match="north"):
        fed["west"]
    with pytest.raises(ValueError, match="validation"):
        fed["north"]["val"]
