import shutil

import numpy as np
import pytest

from fluqlite.data import datasets
from fluqlite.data.datasets.images import medmnist_registry, read_glioma
from fluqlite.data.splits import SPLITS

pytestmark = pytest.mark.usefixtures("folder")


def test_the_registry_is_that_of_medmnist(tmp_path, monkeypatch):
    for home in ("HOME", "USERPROFILE"):  # Importing medmnist makes a folder there.
        monkeypatch.setenv(home, str(tmp_path))
    import medmnist
    from medmnist.dataset import MedMNIST2D

    flat = {kind.flag: medmnist.INFO[kind.flag] for kind in MedMNIST2D.__subclasses__()}
    assert medmnist_registry() == flat
    for name, info in flat.items():
        with pytest.raises(datasets.DataUnavailable) as caught:
            datasets.load(name)
        assert info["url"] in str(caught.value)
        assert info["MD5"] in str(caught.value)
        assert datasets.describe(name).licence == info["license"]


@pytest.mark.parametrize(("shape", "layout"), [((6, 6), "HW"), ((4, 4, 3), "HWC")])
def test_a_file_is_named_after_itself(shape, layout, write_medmnist):
    path = write_medmnist("ward_scans.npz", shape=shape, classes=3)
    for fed in (datasets.load(path), datasets.load(str(path))):
        assert (fed.name, fed.schema.layout) == ("ward_scans", layout)
        assert fed.schema.classes == ("0", "1", "2")
        assert fed.sizes().to_numpy().sum() == 100
        rows = fed.pooled("train")
        assert np.array_equal(rows.x.reshape(len(rows), -1)[:, 1] % 3, rows.y)


def test_class_names_are_borrowed_only_if_their_number_fits(write_medmnist):
    fits = datasets.load(write_medmnist("breastmnist_64.npz"))
    assert fits.schema.classes == ("malignant", "normal, benign")
    differs = datasets.load(write_medmnist("bloodmnist_three.npz", classes=3))
    assert differs.schema.classes == ("0", "1", "2")


def test_a_rebuilt_file_never_passes_for_the_official_one(write_medmnist, folder):
    rebuilt = write_medmnist("data/bloodmnist_rebuilt.npz", classes=8)
    assert datasets.load(rebuilt).name == "bloodmnist_rebuilt"
    assert datasets.load("bloodmnist_rebuilt").schema.classes[0] == "basophil"
    assert "not verified" in str(datasets.describe(rebuilt))
    with pytest.raises(datasets.DataUnavailable):
        datasets.load("bloodmnist")
    renamed = shutil.copy(rebuilt, folder / "bloodmnist.npz")
    with pytest.raises(datasets.DataCorrupt):
        datasets.load("bloodmnist")
    assert datasets.load(renamed).name == "bloodmnist-unofficial"


def test_many_labels_become_any_finding_for_chestmnist_only(write_medmnist):
    findings = np.zeros((10, 14), np.uint8)
    findings[0, 13] = findings[1, :3] = 1
    labels = {f"{part}_labels": findings for part in ("train", "val", "test")}
    fed = datasets.load(write_medmnist("chestmnist_small.npz", (10, 10, 10), **labels))
    assert sum(map(fed.class_counts, SPLITS)).sum().to_dict() == {
        "no finding": 24,
        "any finding": 6,
    }
    with pytest.raises(datasets.DataCorrupt, match="one target per row"):
        datasets.load(write_medmnist("other.npz", (10, 10, 10), **labels))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (6, 6, 6)}, "2D images"),
        ({"val_labels": np.zeros((19, 1))}, "20 val images but labels"),
        ({"test_images": np.zeros((20, 7, 7))}, "not in MedMNIST's format"),
        ({"test_labels": np.full((20, 1), np.nan)}, "20 missing"),
        ({"test_labels": np.full((20, 1), np.inf)}, "not classes"),
        ({"sizes": (0, 0, 0)}, "no rows"),
    ],
)
def test_a_malformed_file_is_refused(arguments, message, write_medmnist):
    with pytest.raises(datasets.DataCorrupt, match=message):
        datasets.load(write_medmnist("breastmnist_bad.npz", **arguments))


def test_damaged_and_foreign_files_are_refused_and_kept(write_medmnist):
    path = write_medmnist()
    whole = path.read_bytes()
    for content in (b"", b"<html>", whole[: len(whole) // 2], whole[:500] + b"?" + whole[501:]):
        path.write_bytes(content)
        with pytest.raises(datasets.DataCorrupt, match=r"scans\.npz is not a usable"):
            datasets.load(path)
        assert path.read_bytes() == content
    np.savez(path, x=np.zeros(3))
    with pytest.raises(datasets.DataCorrupt, match=r"lacks the arrays.*train_images"):
        datasets.load(path)


def test_nothing_is_unpickled(write_medmnist):
    path = write_medmnist(train_labels=np.zeros((60, 1), object))
    with pytest.raises(datasets.DataCorrupt, match="allow_pickle=False"):
        datasets.load(path)


def test_an_absent_path_is_unavailable(tmp_path):
    with pytest.raises(datasets.DataUnavailable, match=r"gone\.npz is missing"):
        datasets.load(tmp_path / "gone.npz")


def test_glioma_keeps_patients_and_sites(tmp_path):
    masks = np.eye(4, dtype=np.uint8)[None].repeat(3, 0)
    arrays = {"patient_id": ["p", "p", "q"], "site": ["CS", "CS", "DU"], "masks": masks}
    np.savez(tmp_path / "mri.npz", images=np.zeros((3, 4, 4, 3), np.uint8), **arrays)
    contents = read_glioma(tmp_path / "mri.npz")
    assert (contents.schema.task, contents.schema.model_shape) == ("segmentation", (3, 4, 4))
    assert (contents.rows.patients, contents.site.tolist()) == (2, arrays["site"])
    assert np.array_equal(contents.rows.y, masks)


def test_absent_glioma_says_where_the_data_come_from():
    with pytest.raises(datasets.DataUnavailable, match=r"lgg_mri_64\.npz.*no download.*kaggle"):
        datasets.load("glioma")
