import subprocess
import sys

import numpy as np
import pytest

from fluqlite.data import datasets
from fluqlite.data.datasets.phantoms import chest_images, lesion_slices
from fluqlite.data.partitions import IID, Dirichlet, Natural
from fluqlite.data.splits import SPLITS

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("name", "rows", "shape", "classes"),
    [
        ("breast-cancer", 569, (30,), ("malignant", "benign")),
        ("diabetes-progression", 442, (10,), ()),
        ("digits", 1797, (8, 8), tuple("0123456789")),
        ("phantoms", 4000, (28, 28), ("normal", "opacity")),
        ("phantom-masks", 1200, (32, 32), ()),
    ],
)
def test_bundled_sets_match_their_description(name, rows, shape, classes, folder):
    fed, described = datasets.load(name), datasets.describe(name)
    assert (fed.name, fed.schema.shape, fed.schema.classes) == (name, shape, classes)
    assert (fed.schema.task, len(fed.sites)) == (described.task, described.sites)
    assert fed.sizes().to_numpy().sum() == rows
    assert fed.schema.features if len(shape) == 1 else fed.pooled("test").x.dtype == np.uint8
    assert list(folder.iterdir()) == []


def test_diabetes_progression_keeps_its_own_units():
    fed = datasets.load("diabetes-progression")
    rows = [fed.pooled(split) for split in SPLITS]
    ages, y = np.concatenate([r.x[:, 0] for r in rows]), np.concatenate([r.y for r in rows])
    assert (fed.schema.task, fed.schema.features[0]) == ("regression", "age")
    assert (ages.min(), ages.max(), y.min(), y.max()) == (19, 79, 25, 346)


def test_breast_cancer_keeps_scikit_learns_labels():
    counts = sum(map(datasets.load("breast-cancer").class_counts, SPLITS)).sum()
    assert counts.to_dict() == {"malignant": 212, "benign": 357}


def test_the_seed_fixes_everything():
    first, again, other = (
        datasets.load("phantom-masks", seed=seed, max_patients=40).pooled("test").x
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_phantoms_are_learnable_but_not_trivially():
    from sklearn.linear_model import RidgeClassifier

    images, labels = chest_images(1500)
    x = images.reshape(len(images), -1) / 255
    accuracy = RidgeClassifier(alpha=3).fit(x[:1000], labels[:1000]).score(x[1000:], labels[1000:])
    assert 0.7 < accuracy < 0.9


def test_phantom_masks_mark_bright_lesions_in_some_slices():
    images, masks, ids = lesion_slices()
    assert np.bincount(ids).tolist() == [8] * 150
    assert 0.2 < masks.any(axis=(1, 2)).mean() < 0.8
    first, middle = images[:150].astype(float), images[450:600]
    assert (middle - first)[masks[450:600] > masks[:150]].mean() > 30


def test_loading_imports_neither_torch_nor_medmnist(write_medmnist):
    code = (
        "import sys; from fluqlite.data import datasets; "
        "[datasets.load(name) for name in ('phantom-masks', 'digits', sys.argv[1])]; "
        "print(sorted({'torch', 'medmnist'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, write_medmnist("breastmnist_small.npz")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hart", {}, "Did you mean 'heart'"),
        ("organmnist3d", {}, "no data set"),
        ("table.csv", {}, "npz file"),
        ("heart", {"split": "official"}, "no official split"),
        ("heart", {"split": "test"}, "split must be"),
        ("heart", {"sites": 0}, "sites must be"),
        ("heart", {"seed": None}, "seed must be"),
        ("heart", {"max_patients": 0.5}, "max_patients must be"),
        ("heart", {"test": 0.9}, "nothing to train"),
        ("heart", {"public": 1}, "public must be"),
        ("heart", {"partition": Natural(), "sites": 3}, "4 natural sites, not 3"),
        ("pima", {"partition": Natural()}, "no natural sites"),
        ("glioma", {"partition": Dirichlet()}, "segmentation has none"),
    ],
)
def test_bad_arguments_are_refused_before_any_file_is_sought(name, options, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(name, **options)
    with pytest.raises(ValueError, match=message):
        datasets.load_or_stand_in(name, "digits", **options)


def test_the_real_set_is_preferred_to_its_stand_in(publisher):
    assert datasets.load_or_stand_in("pima", "digits").name == "pima"
    assert publisher.requests == 1


def test_the_stand_in_gets_the_same_options_in_silence(capfd):
    options = {"sites": 3, "partition": Dirichlet(0.2), "seed": 4, "max_patients": 200, "test": 0.4}
    fed = datasets.load_or_stand_in("pneumoniamnist", "digits", split="official", **options)
    assert fed.name == "digits"
    assert np.array_equal(fed.pooled("test").x, datasets.load("digits", **options).pooled("test").x)
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("partition", [None, Natural(), Dirichlet(), IID()])
def test_the_stand_in_has_as_many_sites_as_the_real_set(partition):
    assert len(datasets.load_or_stand_in("heart", "phantom-masks", partition=partition).sites) == 4


@pytest.mark.parametrize(
    ("strict", "refused"), [("0", []), ("1", ["heart", "glioma"]), ("downloadable", ["heart"])]
)
@pytest.mark.parametrize("name", ["heart", "glioma"])
def test_strict(strict, refused, name, monkeypatch):
    monkeypatch.setenv("STRICT", strict)
    if name in refused:
        with pytest.raises(datasets.DataUnavailable):
            datasets.load_or_stand_in(name, "phantom-masks")
    else:
        assert datasets.load_or_stand_in(name, "phantom-masks").name == "phantom-masks"


def test_a_misspelt_strict_or_stand_in_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="stand_in must be"):
        datasets.load_or_stand_in("digits", "pima")
    monkeypatch.setenv("STRICT", "yes")
    with pytest.raises(ValueError, match="STRICT must be"):
        datasets.load_or_stand_in("heart", "digits")


def test_catalogue_and_credit(folder):
    (folder / "pima_diabetes.csv").touch()
    table = datasets.catalogue()
    assert set(table.index[table.present & ~table.bundled]) == {"pima"}
    assert set(table.index[table.natural]) == {"heart", "icu", "glioma"}
    assert set(table.index[~table.bundled & ~table.downloadable]) == {"glioma"}
    assert table.licence[["pima", "icu", "glioma"]].str.endswith("(unconfirmed)").all()
    assert "Janosi" in str(datasets.describe("heart"))
    assert str(datasets.describe("heart")).endswith("Licence: CC BY 4.0.")
