import numpy as np
import pandas as pd
import pytest

from fluqlite.data.arrays import read_inputs, read_sources

X = np.arange(8.0).reshape(4, 2)
Y = np.array([0, 1, 1, 0])


def read_all(sources, ids=None, task="classification", classes=None, layout=None):
    return read_sources(sources, ids, task=task, classes=classes, layout=layout)


def read(x=X, y=Y, ids=None, **options):
    schema, rows = read_all({"a": (x, y)}, None if ids is None else {"a": ids}, **options)
    return schema, rows["a"]


@pytest.mark.parametrize(
    "x", [X.tolist(), X.astype(np.uint8), X.astype(object), X.astype(str), pd.DataFrame(X)]
)
def test_forms_of_a_table(x):
    schema, rows = read(x)
    assert schema.layout == "table"
    assert np.array_equal(rows.x, X)


def test_tensors():
    import torch

    _, rows = read(torch.tensor(X), torch.tensor(Y))
    assert np.array_equal(rows.x, X)
    assert np.array_equal(rows.y, Y)


@pytest.mark.parametrize(
    "x",
    [
        np.where(X == 0, np.nan, X),
        np.where(X == 0, None, X),
        np.ma.masked_equal(X.astype(int), 0),
        pd.DataFrame(X).astype("Int64").mask(X == 0),
        pd.DataFrame(X).astype("Int64").mask(X == 0).to_numpy(),
    ],
)
def test_missing_values_become_nan(x):
    assert np.array_equal(read(x)[1].x, np.where(X == 0, np.nan, X), equal_nan=True)


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        Y[:, None],
        Y.astype(bool),
        Y.astype(np.float32),
        2 * Y - 1,
        pd.Series(Y, dtype="Int64"),
        pd.DataFrame({"outcome": Y}),
        pd.Categorical.from_codes(Y, ["no", "yes"]),
        ["no", "yes", "yes", "no"],
        np.array([b"no", b"yes"])[Y],
    ],
)
def test_forms_of_labels(y):
    schema, rows = read(y=y)
    assert len(schema.classes) == 2
    assert rows.y.dtype == np.int64
    assert rows.y.tolist() == Y.tolist()


def test_classes_are_never_renumbered():
    schema, rows = read_all({"a": (X, [0, 3, 3, 0]), "b": (X[:1], [3])})
    assert schema.classes == ("0", "1", "2", "3")
    assert (rows["a"].y.tolist(), rows["b"].y.tolist()) == ([0, 3, 3, 0], [3])


def test_a_site_with_one_text_class_shares_the_numbering():
    schema, rows = read_all({"a": (X, ["well"] * 4), "b": (X, ["ill"] * 4)})
    assert schema.classes == ("ill", "well")
    assert (rows["a"].y[0], rows["b"].y[0]) == (1, 0)


def test_classes_give_an_order_or_names():
    assert read(y=["b", "a", "a", "b"], classes=["b", "a"])[1].y.tolist() == Y.tolist()
    schema, rows = read(classes=["well", "ill", "absent"])
    assert (schema.classes, rows.y.tolist()) == (("well", "ill", "absent"), Y.tolist())


def test_columns_are_matched_by_name_even_beside_a_plain_array():
    frame = pd.DataFrame(X, columns=["age", "weight"])
    swapped = frame[["weight", "age"]]
    schema, rows = read_all({"a": (X, Y), "b": (frame, Y), "c": (swapped, Y)})
    assert schema.features == ("age", "weight")
    assert np.array_equal(rows["c"].x, X)
    assert np.array_equal(read_inputs(swapped.assign(note="text"), schema), X)


@pytest.mark.parametrize("sites", ["ab", "ba"])
def test_sites_must_have_the_same_columns(sites):
    frame = pd.DataFrame(X, columns=["age", "weight"])
    with pytest.raises(ValueError, match=r"lacks the columns \['weight'\]"):
        read_all({sites[0]: (frame, Y), sites[1]: (frame[["age"]], Y)})


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((8, 8), "HW"), ((8, 8, 3), "HWC"), ((1, 8, 8), "CHW"), ((1, 5, 5, 5), "as-is")],
)
def test_image_layouts(shape, layout):
    schema, rows = read(np.zeros((4, *shape), np.uint8))
    assert (schema.layout, rows.x.dtype) == (layout, np.uint8)


def test_regression_targets_and_masks_lose_their_single_channel():
    assert read(y=[[0.5], [1], [2], [3]], task="regression")[1].y.tolist() == [0.5, 1, 2, 3]
    masks = read(np.zeros((4, 8, 9)), np.ones((4, 1, 8, 9), bool), task="segmentation")[1].y
    assert (masks.shape, masks.dtype) == ((4, 8, 9), np.uint8)


IMAGES = np.zeros((4, 8, 8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:3]}, "3 rows of x but 4 of y"),
        ({"x": X[:, 0]}, "at least one column"),
        ({"x": [[1, 2], [3], [4], [5]]}, "rows of different shapes"),
        ({"x": X + np.inf}, "infinite"),
        ({"x": X * 1j}, "real numbers"),
        ({"x": X.astype("datetime64[D]")}, "real numbers"),
        ({"x": IMAGES + np.nan}, "Only tables"),
        ({"x": np.zeros((4, 3, 8, 3))}, "ambiguous"),
        ({"x": pd.DataFrame({"sex": list("fmmf")})}, r"not numeric: \['sex'\]"),
        ({"x": pd.DataFrame(X, columns=["a", "a"])}, "same name"),
        ({"layout": "CHW"}, "does not describe"),
        ({"x": X[:0], "y": []}, "no rows"),
        ({"y": [0, 1, np.nan, 0]}, "1 missing"),
        ({"y": ["a", "b", np.nan, "a"]}, "1 missing"),
        ({"y": np.ma.masked_equal(Y, 1)}, "2 missing"),
        ({"y": [0, "a", 0, "a"]}, "mixes text and numbers"),
        ({"y": Y.astype("datetime64[D]")}, "real numbers or text"),
        ({"y": Y / 2}, 'task="regression"'),
        ({"y": Y * 10**9}, "limit of 1000"),
        ({"y": np.eye(2)[Y]}, "one target per row"),
        ({"y": ["a"] * 4}, "two or more"),
        ({"y": Y + 1, "classes": ["no", "yes"]}, "not among the classes"),
        ({"task": "survival"}, "task must be"),
        ({"x": IMAGES, "y": IMAGES + 255, "task": "segmentation"}, "masks of 0 and 1"),
        ({"x": IMAGES, "y": IMAGES[:, :4], "task": "segmentation"}, "height and width"),
        ({"ids": [1, 2]}, "ids have shape"),
        ({"ids": ["p", "q", np.nan, np.nan]}, "needs a patient"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(**arguments)


def test_an_error_quotes_no_patients_value():
    with pytest.raises(ValueError, match="not numbers") as caught:
        read([["Smith", 1]] * 4)
    assert "Smith" not in str(caught.value)
    assert caught.value.__suppress_context__
