import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluqlite.data.partitions import IID, Dirichlet, Natural, QuantitySkew, Shards
from fluqlite.randomness import stream

concentrations = st.sampled_from([5e-324, 1e-8, 0.01, 0.5, 100, 1e100])
partitions = st.one_of(
    st.just(IID()),
    st.just(Shards(1)),
    st.builds(Dirichlet, concentrations),
    st.builds(QuantitySkew, concentrations),
)


@given(partitions, st.lists(st.integers(0, 4), min_size=1, max_size=40), st.data())
def test_every_patient_gets_one_site_and_no_site_is_empty(partition, labels, data):
    sites, seed = data.draw(st.integers(1, len(labels))), data.draw(st.integers(0, 99))
    site = partition.assign(np.array(labels), sites, stream(seed))
    assert site.shape == (len(labels),)
    assert set(site) == set(range(sites))
    assert np.array_equal(site, partition.assign(np.array(labels), sites, stream(seed)))


@pytest.mark.parametrize("partition", [IID(), Shards(1), Dirichlet(1e-9), QuantitySkew(1e-9)])
def test_few_rows_and_many_sites(partition):
    labels = np.arange(1000) % 2
    assert sorted(partition.assign(labels, 1000, stream(0))) == list(range(1000))
    with pytest.raises(ValueError, match="1000 patients cannot fill 1001 sites"):
        partition.assign(labels, 1001, stream(0))


@given(st.integers(7, 200), st.integers(1, 7))
def test_iid_sizes_differ_by_at_most_one(patients, sites):
    assert np.ptp(np.bincount(IID().assign(np.zeros(patients), sites, stream(0)))) <= 1


@pytest.mark.parametrize("kind", [Dirichlet, QuantitySkew])
@pytest.mark.parametrize("concentration", [0.3, 5.0])
def test_shares_have_the_variance_of_a_dirichlet(kind, concentration):
    sites, labels = 4, np.zeros(1000)
    draws = [kind(concentration).assign(labels, sites, stream(seed)) for seed in range(400)]
    shares = np.array([np.bincount(site) / len(labels) for site in draws])
    expected = (1 / sites) * (1 - 1 / sites) / (sites * concentration + 1)
    assert shares.var() == pytest.approx(expected, rel=0.1)


def test_dirichlet_skews_labels_and_quantity_skew_does_not():
    labels = np.arange(20_000) % 2

    def prevalence(partition):
        site = partition.assign(labels, 5, stream(0))
        return np.bincount(site, labels) / np.bincount(site)

    assert np.ptp(prevalence(Dirichlet(0.1))) > 0.5
    assert prevalence(QuantitySkew(2.0)) == pytest.approx(0.5, abs=0.06)


@given(st.integers(1, 3), st.integers(0, 99))
def test_a_site_has_no_more_classes_than_shards(per_site, seed):
    labels = np.arange(600) % 6
    site = Shards(per_site).assign(labels, 6, stream(seed))
    assert np.ptp(np.bincount(site)) <= per_site
    assert max(len(set(labels[site == n])) for n in range(6)) <= per_site


@pytest.mark.parametrize("kind", [Dirichlet, QuantitySkew])
@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf, 1e308, "0.5", None])
def test_bad_concentrations_are_refused(kind, bad):
    with pytest.raises(ValueError, match="concentration must be"):
        kind(bad)


def test_other_refusals():
    labels = np.zeros(5)
    with pytest.raises(ValueError, match="per_site"):
        Shards(0)
    with pytest.raises(ValueError, match="5 patients cannot fill 6 shards"):
        Shards(2).assign(labels, 3, stream(0))
    with pytest.raises(ValueError, match="sites must be a whole number"):
        IID().assign(labels, 2.5, stream(0))
    with pytest.raises(ValueError, match="no natural sites"):
        Natural().assign(labels, 2, stream(0))
