import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluqlite.data import datasets
from fluqlite.data.datasets.dataset import Contents
from fluqlite.data.datasets.dealing import federate
from fluqlite.data.partitions import IID, Dirichlet, QuantitySkew, Shards
from fluqlite.data.splits import SPLITS

partitions = st.sampled_from([IID(), Dirichlet(0.01), Shards(1), QuantitySkew(0.01)])
seeds = st.integers(0, 99)


def deal(values, *, site=None, parts=None, ids=None, **options):
    """Federate rows whose only feature is ``values``; ``parts`` are the official splits' sizes."""
    values = np.asarray(values)
    official = None if parts is None else np.repeat(["train", "val", "test"], parts)
    contents = Contents.checked(values[:, None], values % 2, site=site, official=official, ids=ids)
    defaults = {"sites": 3, "partition": IID(), "max_patients": None, "public": 0, "seed": 0}
    shares = {"validation": 0.15, "calibration": 0.2, "test": 0.2}
    return federate(contents, official=parts is not None, **(defaults | shares | options))


def held(fed, *splits):
    return sorted(value for split in splits or SPLITS for value in fed.pooled(split).x[:, 0])


@given(partitions, seeds)
def test_identical_rows_are_all_kept_and_stay_together(partition, seed):
    values = np.arange(90) % 40
    fed = deal(values, partition=partition, seed=seed, public=0.2)
    parts = [fed.public, *(site[split] for site in fed.sites.values() for split in SPLITS)]
    assert sum(map(len, parts)) == 90
    assert sum(len(set(rows.x[:, 0])) for rows in parts) == 40
    assert all(rows.ids is None for rows in parts)
    assert fed.exchangeable


@given(partitions, st.integers(1, 30), seeds)
def test_official_rows_keep_their_split_and_every_site_trains(partition, sites, seed):
    fed = deal(range(100), parts=(30, 30, 40), partition=partition, sites=sites, seed=seed)
    assert held(fed, "train") == list(range(30))
    assert held(fed, "validation", "calibration") == list(range(30, 60))
    assert held(fed, "test") == list(range(60, 100))
    assert (len(fed.sites), fed.exchangeable) == (sites, False)
    assert fed.sizes().train.min() >= 1


def test_official_splits_have_the_same_mix_of_sites():
    fed = deal(range(12_000), parts=(4000,) * 3, partition=Dirichlet(0.5), sites=5)
    train, *others = (fed.class_counts(s) / fed.class_counts(s).sum() for s in SPLITS)
    assert np.ptp(train.to_numpy()) > 0.3
    assert all(np.abs(other - train).max(axis=None) < 0.06 for other in others)


@pytest.mark.parametrize(
    ("validation", "calibration", "sizes"),
    [(0.1, 0.3, [10, 30]), (0, 0.2, [0, 40]), (0.2, 0, [40, 0]), (0, 0, [0, 0])],
)
def test_official_validation_rows_follow_the_ratio_of_shares(validation, calibration, sizes):
    shares = {"validation": validation, "calibration": calibration}
    fed = deal(range(100), parts=(50, 40, 10), sites=1, public=0.2, **shares)
    assert fed.sizes().sum().tolist() == [40, *sizes, 10]
    assert sorted([*fed.public.x[:, 0], *held(fed, "train")]) == list(range(50))


def test_no_image_is_in_two_official_splits():
    fed = deal([0, 1, 2, 2, 3, *(1, 4, 5), *(0, 4, 6, 6)], parts=(5, 3, 4), sites=1)
    assert held(fed, "train") == [1, 2, 2, 3]
    assert held(fed, "validation", "calibration") == [5]
    assert held(fed, "test") == [0, 4, 6, 6]


def test_too_few_official_training_rows_are_refused():
    with pytest.raises(ValueError, match="2 official training patients cannot fill 3 sites"):
        deal(range(20), parts=(2, 9, 9))


SITE = np.repeat(["z", "tiny", "a"], [60, 1, 39])


@given(st.integers(3, 120), seeds)
def test_a_subsample_keeps_every_natural_site_in_proportion(count, seed):
    def subsample(patients):
        return deal(range(100), site=SITE, partition=None, max_patients=patients, seed=seed)

    fed = subsample(count)
    sizes = fed.sizes().sum(axis=1)
    assert list(sizes.index) == ["z", "tiny", "a"]
    assert (sizes.sum(), sizes.min()) == (min(count, 100), 1)
    assert sizes["z"] == pytest.approx(0.6 * sizes.sum(), abs=1.5)
    assert set(held(fed)) <= set(held(subsample(count + 1)))


def test_a_subsample_takes_whole_patients_by_seed():
    first, second = (
        deal(range(120), ids=np.arange(120) // 4, max_patients=9, seed=s) for s in (0, 1)
    )
    assert len(held(first)) == 36
    assert len({value // 4 for value in held(first)}) == 9
    assert held(first) != held(second)


def test_a_subsample_too_small_for_the_sites_is_refused():
    with pytest.raises(ValueError, match="max_patients=2 cannot fill 3 sites"):
        deal(range(100), site=SITE, partition=None, max_patients=2)


def test_load_passes_the_official_split_on(write_medmnist):
    fed = datasets.load(write_medmnist(), split="official", sites=2, max_patients=50)
    assert fed.sizes().sum()[["train", "test"]].tolist() == [30, 10]
    assert fed.pooled("test").x[:, 0, 1].min() >= 80
    assert not fed.exchangeable
