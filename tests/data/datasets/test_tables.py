import gzip

import numpy as np
import pandas as pd

from fluqlite.data.datasets.tables import read_heart, read_icu, read_pima


def frame(contents):
    return pd.DataFrame(contents.rows.x, columns=contents.schema.features)


def test_heart(tmp_path):
    lines = [
        "50.0,1.0,1.0,140.0,230.0,1.0,2.0,150.0,0.0,2.5,3.0,0.0,6.0,0",
        "51,0,4,0,?,0,0,160,0,0,?,?,?,1",
        "52,1,2,120,0,?,1,170,1,-.5,1,2,7,4",
        "53,1,3,130,200,0,?,180,0,1,2,?,3,0",
    ]
    for number, line in enumerate(lines):
        (tmp_path / str(number)).write_text(line + "\n")
    contents = read_heart(*sorted(tmp_path.iterdir()))
    table = frame(contents)
    assert contents.site.tolist() == ["cleveland", "hungary", "switzerland", "long-beach"]
    assert contents.rows.y.tolist() == [0, 1, 1, 0]
    assert table["cholesterol"].isna().tolist() == [False, True, True, False]
    assert table["resting blood pressure"].isna().tolist() == [False, True, False, False]
    assert table["ST depression"].tolist() == [2.5, 0, -0.5, 1]
    assert table["chest pain: asymptomatic"].tolist() == [0, 1, 0, 0]
    expected = [[0, 1, 0], [np.nan] * 3, [0, 0, 1], [1, 0, 0]]
    assert np.array_equal(table.filter(like="thallium"), expected, equal_nan=True)


def test_pima_zero_is_missing_except_for_pregnancies(tmp_path):
    header = "Pregnancies,Glucose,BloodPressure,SkinThickness,Insulin,BMI,Outcome"
    (tmp_path / "pima.csv").write_text(f"{header}\n0,0,0,0,0,0,1\n2,90,70,20,80,30.5,0\n")
    contents = read_pima(tmp_path / "pima.csv")
    expected = [[0, *[np.nan] * 5], [2, 90, 70, 20, 80, 30.5]]
    assert np.array_equal(contents.rows.x, expected, equal_nan=True)
    assert contents.rows.y.tolist() == [1, 0]


def test_icu_features_hold_no_outcome_id_or_site(tmp_path):
    lines = [
        "recordid,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death,Age,CCU,CSRU,SICU",
        "1,-1,0,5,-1,0,50,1,0,0",
        "2,9,-1,5,3,1,,0,1,0",
        "3,9,2,-1,-1,0,52,0,0,1",
        "4,9,3,5,-1,0,53,0,0,0",
    ]
    (tmp_path / "icu.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    contents = read_icu(tmp_path / "icu.csv.gz")
    assert contents.schema.features == ("SAPS-I", "SOFA", "Age")
    assert contents.site.tolist() == ["CCU", "CSRU", "SICU", "MICU"]
    assert contents.rows.y.tolist() == [0, 1, 0, 0]
    expected = [[np.nan, 0, 50], [9, np.nan, np.nan], [9, 2, 52], [9, 3, 53]]
    assert np.array_equal(contents.rows.x, expected, equal_nan=True)
