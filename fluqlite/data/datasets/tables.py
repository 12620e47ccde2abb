"""The clinical tables: heart disease, Pima diabetes and intensive care."""

from pathlib import Path

import numpy as np
import pandas as pd

from fluqlite.data.datasets.dataset import UNCONFIRMED, Contents, DataSet
from fluqlite.data.datasets.files import File

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease"
# Each site's name in the publisher's files, and the file's SHA-256.
_HEART_SITES = {
    "cleveland": ("cleveland", "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8"),
    "hungary": ("hungarian", "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796"),
    "switzerland": (
        "switzerland",
        "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
    ),
    "long-beach": ("va", "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f"),
}
# The columns in file order, with the meaning of each code where a column is nominal.
_HEART_COLUMNS: dict[str, dict[int, str]] = {
    "age": {},
    "male": {},
    "chest pain": {1: "typical angina", 2: "atypical angina", 3: "non-anginal", 4: "asymptomatic"},
    "resting blood pressure": {},
    "cholesterol": {},
    "high fasting blood sugar": {},
    "resting ECG": {0: "normal", 1: "ST-T abnormality", 2: "ventricular hypertrophy"},
    "maximum heart rate": {},
    "exercise angina": {},
    "ST depression": {},
    "ST slope": {1: "rising", 2: "flat", 3: "falling"},
    "vessels on fluoroscopy": {},
    "thallium scan": {3: "normal", 6: "fixed defect", 7: "reversible defect"},
}
_ICU_FLAGS = ["CCU", "CSRU", "SICU"]
_ICU_TARGET = "In-hospital_death"


def _blank(table: pd.DataFrame, columns: list[str], code: float) -> None:
    """Mark as missing the ``code`` that stands for no measurement in these columns."""
    table[columns] = table[columns].mask(table[columns] == code)


def read_heart(*paths: Path) -> Contents:
    """Read the four hospitals' files. A missing nominal value is NaN in all of its columns."""
    names = [*_HEART_COLUMNS, "diagnosis"]
    parts = [pd.read_csv(path, names=names, na_values="?") for path in paths]
    table = pd.concat(parts, ignore_index=True)
    _blank(table, ["resting blood pressure", "cholesterol"], 0)
    features = {}
    for name, codes in _HEART_COLUMNS.items():
        column = table[name]
        if not codes:
            features[name] = column
        for code, meaning in codes.items():
            features[f"{name}: {meaning}"] = (column == code).astype(float).where(column.notna())
    return Contents.checked(
        pd.DataFrame(features),
        table["diagnosis"] > 0,
        classes=("no disease", "disease"),
        site=np.repeat(list(_HEART_SITES), [len(part) for part in parts]),
    )


def read_pima(path: Path) -> Contents:
    """Read the Pima table, in which five measurements use zero for missing."""
    table = pd.read_csv(path)
    _blank(table, ["Glucose", "BloodPressure", "SkinThickness", "Insulin", "BMI"], 0)
    outcome = table.pop("Outcome")
    return Contents.checked(table, outcome, classes=("no diabetes", "diabetes"))


def read_icu(path: Path) -> Contents:
    """Read the ICU stays, leaving out of the features whatever is only known at discharge."""
    table = pd.read_csv(path)
    _blank(table, ["SAPS-I", "SOFA"], -1)
    outcomes = [_ICU_TARGET, "Survival", "Length_of_stay"]
    return Contents.checked(
        table.drop(columns=["recordid", *outcomes, *_ICU_FLAGS]),
        table[_ICU_TARGET],
        classes=("survived", "died"),
        site=np.select([table[flag] == 1 for flag in _ICU_FLAGS], _ICU_FLAGS, "MICU"),
    )


HEART = DataSet(
    "heart",
    "Heart disease at four hospitals",
    "classification",
    'Janosi, Steinbrunn, Pfisterer and Detrano, "Heart Disease", '
    "UCI Machine Learning Repository (1988)",
    "CC BY 4.0",
    sites=4,
    natural=True,
    files=tuple(
        File(
            f"heart_disease/processed.{stem}.data",
            f"sha256:{digest}",
            f"{_UCI}/processed.{stem}.data",
        )
        for stem, digest in _HEART_SITES.values()
    ),
    read=read_heart,
)

PIMA = DataSet(
    "pima",
    "Onset of diabetes in Pima women",
    "classification",
    'Smith et al., "Using the ADAP learning algorithm to forecast the onset of diabetes '
    'mellitus", Proc. SCAMC (1988); NIDDK',
    "CC0" + UNCONFIRMED,
    sites=4,
    files=(
        File(
            "pima_diabetes.csv",
            "sha256:698c203a14aa31941d2251175330c9199f3ccdb31597abbba2a3e35416257a72",
            "https://raw.githubusercontent.com/plotly/datasets/master/diabetes.csv",
        ),
    ),
    read=read_pima,
)

ICU = DataSet(
    "icu",
    "In-hospital death in four intensive care units of one hospital",
    "classification",
    "PhysioNet Challenge 2012, set A: Silva et al., Computing in Cardiology (2012); features by "
    "Johnson et al., Computing in Cardiology (2012); Goldberger et al., Circulation (2000)",
    "ODC-By 1.0" + UNCONFIRMED,
    sites=4,
    natural=True,
    files=(
        File(
            "PhysionetChallenge2012-set-a.csv.gz",
            "sha256:8f92794cb8ecc4e61ba5aea6ab4b5d983e9aa362a15d10ba41c09b86bfb09894",
            "https://raw.githubusercontent.com/alistairewj/challenge2012/"
            "79f7b08494f95fa43b20eac3e36f424d5ee78f1d/data/PhysionetChallenge2012-set-a.csv.gz",
        ),
    ),
    read=read_icu,
)
