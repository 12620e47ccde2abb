"""The loaders against the published counts. Each test is skipped where its files are absent."""

import numpy as np
import pandas as pd
import pytest

from fluqlite.data import datasets
from fluqlite.data.partitions import Dirichlet, Natural
from fluqlite.data.rows import Rows
from fluqlite.data.splits import SPLITS


def load(name, **options):
    try:
        return datasets.load(name, **options)
    except datasets.DataUnavailable:
        pytest.skip(f"{name} is not in the data folder")


def whole_sites(fed):
    return {name: Rows.join([site[split] for split in SPLITS]) for name, site in fed.sites.items()}


def table(fed):
    x = {n: pd.DataFrame(r.x, columns=fed.schema.features) for n, r in whole_sites(fed).items()}
    return pd.concat(x)


def cases(fed):
    return {name: (len(rows), rows.y.sum()) for name, rows in whole_sites(fed).items()}


def test_heart():
    fed = load("heart")
    assert cases(fed) == {
        "cleveland": (303, 139),
        "hungary": (294, 106),
        "switzerland": (123, 115),
        "long-beach": (200, 149),
    }
    features = table(fed)
    assert features.loc["switzerland", "cholesterol"].isna().all()
    assert features[["cholesterol", "resting blood pressure"]].min(axis=None) > 0
    # FLamby's 740 complete rows count a cholesterol of zero as measured.
    kept = features.drop(columns=features.filter(regex="slope|vessels|thallium").columns)
    assert len(kept.loc["cleveland"].dropna()) == 303
    assert len(kept.loc["hungary"].dropna()) == 261
    assert len(kept.loc["switzerland"].drop(columns="cholesterol").dropna()) == 46
    for nominal in ("chest pain", "resting ECG", "ST slope", "thallium scan"):
        assert set(features.filter(like=nominal).dropna().sum(axis=1)) == {1}


def test_natural_sites_can_be_named_or_dealt_again():
    assert cases(load("heart", partition=Natural())) == cases(load("heart"))
    assert list(load("heart", sites=2).sites) == ["site-1", "site-2"]
    skewed = load("heart", partition=Dirichlet(0.5))
    assert (len(skewed.sites), len(table(skewed))) == (4, 920)


def test_pima():
    fed = load("pima", sites=1)
    assert cases(fed) == {"site-1": (768, 268)}
    assert table(fed).isna().sum().tolist() == [0, 5, 35, 227, 374, 11, 0, 0]


def test_icu():
    fed = load("icu")
    expected = {"CCU": (577, 81), "CSRU": (874, 43), "MICU": (1481, 275), "SICU": (1068, 155)}
    assert cases(fed) == expected
    assert fed.schema.shape == (120 - 7,)
    assert table(fed).min(axis=None) >= 0


def test_glioma():
    found = {
        name: (rows.patients, len(rows), rows.y.any(axis=(1, 2)).sum())
        for name, rows in whole_sites(load("glioma")).items()
    }
    # Joining keeps the splits' ids apart, so a patient in two splits would count twice.
    assert found == {
        "CS": (16, 358, 121),
        "DU": (45, 1878, 624),
        "EZ": (1, 24, 6),
        "FG": (14, 640, 217),
        "HT": (34, 1029, 404),
    }


@pytest.mark.parametrize(
    ("name", "total", "train", "test"),
    [
        ("pneumoniamnist", [1583, 4273], 4708, [234, 390]),
        ("breastmnist", [210, 570], 546 - 1, [42, 114]),  # One image is also in the test split.
        (
            "bloodmnist_rebuilt.npz",
            [1218, 3117, 1551, 2895, 1214, 1420, 3329, 2348],
            11_959,
            [244, 624, 311, 579, 243, 284, 666, 470],
        ),
    ],
)
def test_medmnist(name, total, train, test):
    source = datasets.data_folder() / name if name.endswith(".npz") else name
    random, official = load(source), load(source, split="official")
    assert random.name == name.removesuffix(".npz")
    assert sum(map(random.class_counts, SPLITS)).sum().tolist() == total
    assert len(official.pooled("train")) == train
    assert np.bincount(official.pooled("test").y).tolist() == test
    for fed in (random, official):
        images = [{image.tobytes() for image in fed.pooled(split).x} for split in SPLITS]
        assert sum(map(len, images)) == len(set().union(*images))


def test_the_official_file_keeps_its_name_when_given_by_path():
    assert load(datasets.data_folder() / "breastmnist.npz").name == "breastmnist"
