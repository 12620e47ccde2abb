import dataclasses
import json

import numpy as np
import pytest

from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.randomness import stream


def rows_of(ids):
    return Rows(np.arange(len(ids))[:, None], np.arange(len(ids)), np.array(ids))


def test_one_row_per_patient_is_drawn_uniformly():
    rows = rows_of(["b", "a", "b", "b"])
    draws = [rows.one_per_patient(stream(seed)) for seed in range(600)]
    assert all(sorted(draw.ids) == ["a", "b"] for draw in draws)
    frequency = np.bincount(np.concatenate([draw.y for draw in draws])) / 600
    assert frequency == pytest.approx([1 / 3, 1, 1 / 3, 1 / 3], abs=0.06)


def test_joining_keeps_equal_ids_at_different_sites_apart():
    anonymous = Rows(np.zeros((2, 1)), np.zeros(2))
    empty = rows_of([5]).take(np.arange(0))
    joined = Rows.join([rows_of([7, 7, 9]), empty, anonymous, rows_of(["7", "7"])])
    assert joined.patient.tolist() == [0, 0, 1, 2, 3, 4, 4]
    assert Rows.join([anonymous, anonymous]).ids is None


def test_printing_shows_no_value_or_id():
    assert repr(rows_of(["smith", "smith"])) == "Rows(2 rows of shape (1,), 1 patients)"


@pytest.mark.parametrize(
    ("layout", "shape", "expected"),
    [
        ("table", (5,), (5,)),
        ("HW", (8, 9), (1, 8, 9)),
        ("HWC", (8, 9, 3), (3, 8, 9)),
        ("CHW", (3, 8, 9), (3, 8, 9)),
    ],
)
def test_schema_puts_channels_first_and_survives_json(layout, shape, expected):
    schema = Schema("classification", shape, layout, ("a", "b"))
    assert schema.model_shape == expected
    assert Schema.from_json(json.loads(json.dumps(dataclasses.asdict(schema)))) == schema
