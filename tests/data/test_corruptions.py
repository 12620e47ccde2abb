import numpy as np
import pytest
from pytest import approx

import fluqlite as fq
from fluqlite import sources
from fluqlite.data.splits import SPLITS
from tests.beds import random_federation


def test_a_held_out_class_leaves_every_split_and_the_other_classes_keep_their_names():
    federation = random_federation(classes=4, public=0.1)
    rest, unseen = sources.hold_out_class(federation, "1")
    assert rest.schema.classes == ("0", "2", "3")
    assert len(rest.public) == (federation.public.y != 1).sum()
    for split in SPLITS:
        assert rest.class_counts(split).equals(federation.class_counts(split).drop(columns="1"))
        rows = federation.pooled(split)
        np.testing.assert_array_equal(unseen[split].x, rows.x[rows.y == 1])
    with pytest.raises(ValueError, match="no class 4"):
        sources.hold_out_class(federation, 4)
    with pytest.raises(ValueError, match="three classes"):
        sources.hold_out_class(random_federation(classes=2), 0)


def large(**options):
    return random_federation((3000, 2000), classes=4, validation=0.1, **options)


@pytest.mark.parametrize(
    "change",
    [
        *(sources.add_noise, sources.drop_values, sources.flip_labels),
        *(sources.shift_scanners, sources.shift_deployment, sources.thin_training),
    ],
)
def test_a_change_is_seeded_keeps_to_its_sites_and_leaves_the_original_alone(change):
    def contents(federation, site):
        rows = [federation[site][split] for split in SPLITS]
        return b"".join(own.x.tobytes() + own.y.tobytes() for own in rows)

    federation = random_federation(validation=0.1)
    before = contents(federation, "s0")
    one, same, other = (change(federation, 0.5, sites=["s0"], seed=seed) for seed in (0, 0, 1))
    assert contents(one, "s0") == contents(same, "s0") != contents(other, "s0")
    assert contents(one, "s0") != before == contents(federation, "s0")
    assert one["s1"] is federation["s1"]
    assert one.exchangeable == (change is not sources.shift_deployment)
    with pytest.raises(ValueError, match="sites must be a list"):
        change(federation, 0.5, sites=["elsewhere"])
    with pytest.raises(ValueError, match="must be a number"):
        change(federation, -1)


def test_noise_gaps_and_flips_come_in_the_amounts_asked_for():
    federation = large()
    rows = federation.pooled("train")
    noise = sources.add_noise(federation, 0.5).pooled("train").x - rows.x
    assert noise.std(axis=0) == approx(0.5 * rows.x.std(axis=0), rel=0.06)
    assert np.isnan(sources.drop_values(federation, 0.3).pooled("train").x).mean() == approx(
        0.3, abs=0.02
    )
    moves = (sources.flip_labels(federation, 0.3).pooled("train").y - rows.y) % 4
    assert np.bincount(moves) / len(rows) == approx([0.7, 0.1, 0.1, 0.1], abs=0.025)
    assert len(sources.thin_training(federation, 0.1).pooled("train")) == len(rows) / 10


def test_a_scanner_is_one_line_per_column_for_all_of_a_sites_splits():
    federation = large()
    shifted = sources.shift_scanners(federation, 1)

    def line(site, split):
        return np.polyfit(federation[site][split].x[:, 0], shifted[site][split].x[:, 0], 1)

    assert line("s0", "train") == approx(line("s0", "test"), abs=1e-4)
    assert line("s0", "train") != approx(line("s1", "train"), abs=0.01)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_images_change_channel_by_channel_and_stay_eight_bit(layout):
    x = np.zeros((40, 3, 5, 5), np.uint8)
    x[:, 1] = np.random.default_rng(0).integers(0, 256, (40, 5, 5))
    given = x if layout == "CHW" else np.moveaxis(x, 1, -1)
    federation = fq.Federation.from_arrays({"a": (given, np.arange(40) % 2)}, layout=layout)
    for change in (sources.add_noise, sources.shift_scanners):
        after = change(federation, 1)["a"].train.x
        changed = federation.schema.to_model_axes(after != federation["a"].train.x)
        assert after.dtype == np.uint8 and changed.any(axis=(0, 2, 3)).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="Only tables"):
        sources.drop_values(federation, 0.1)


@pytest.mark.parametrize("amount", [0, 0.6, 1])
def test_populations_part_by_the_stated_correlation_and_keep_every_row(amount):
    federation = random_federation((3000, 3000), validation=0.1)
    shifted = sources.shift_populations(federation, amount, by=1)
    # The mean of a normal trait over the upper half of a correlated normal.
    assert shifted["s1"].train.x[:, 1].mean() == approx(amount * np.sqrt(2 / np.pi), abs=0.08)
    for split in SPLITS:
        assert sorted(shifted.pooled(split).x[:, 0]) == sorted(federation.pooled(split).x[:, 0])


def test_a_patient_moves_with_all_their_rows():
    patient = np.arange(300) // 3
    sites = {name: (patient[:, None] + 100.0 * n, patient % 2) for n, name in enumerate("ab")}
    federation = fq.Federation.from_arrays(sites, dict.fromkeys(sites, patient))
    for site in sources.shift_populations(federation, 0.5).sites.values():
        assert set(np.unique(site.train.x, return_counts=True)[1]) == {3}
        assert site.train.patients * 3 == len(site.train)
