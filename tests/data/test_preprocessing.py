import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from fluqlite.data.preprocessing import Preprocessing, summarize
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema


def fit(parts, layout="table", ids=None):
    schema = Schema("classification", parts[0].shape[1:], layout, ("0", "1"))
    summaries = [summarize(Rows(x, np.zeros(len(x)), ids), schema) for x in parts]
    return Preprocessing.combine(summaries, schema), schema, summaries


@given(st.lists(st.integers(20, 60), min_size=1, max_size=4), st.sampled_from([0, 1e9]))
def test_site_summaries_give_scikit_learns_pooled_scaling(sizes, offset):
    rng = np.random.default_rng(sum(sizes))
    parts = [rng.normal(offset + site, 1 + site, (rows, 3)) for site, rows in enumerate(sizes)]
    for x in parts:
        x[:7, 1], x[:, 2] = np.nan, 0.1
    preprocessing, schema, _ = fit(parts)
    pooled = np.concatenate(parts)
    expected = np.nan_to_num(StandardScaler().fit_transform(pooled))
    np.testing.assert_allclose(preprocessing.inputs(pooled, schema), expected, atol=1e-5)


def test_images_are_scaled_per_channel_and_get_their_channels_first():
    images = np.random.default_rng(0).integers(0, [50, 150, 256], (30, 6, 5, 3), np.uint8)
    preprocessing, schema, _ = fit([images[:10], images[10:]], "HWC")
    expected = (images - images.mean(axis=(0, 1, 2))) / images.std(axis=(0, 1, 2))
    got = preprocessing.inputs(images, schema)
    np.testing.assert_allclose(got, expected.transpose(0, 3, 1, 2), atol=1e-5)


def test_a_column_with_four_patients_is_not_reported_and_then_ignored():
    x = np.arange(24.0).reshape(12, 2)
    x[8:, 1] = np.nan
    with pytest.warns(UserWarning, match=r"columns \[1\] are ignored"):
        preprocessing, schema, (summary,) = fit([x], ids=np.arange(12) // 2)
    assert summary["inputs"][:, 1].tolist() == [0, 0, 0]
    assert summary["inputs"][:2, 0].tolist() == [12, 11]
    assert not preprocessing.inputs(x, schema)[:, 1].any()


def test_sites_that_are_all_tiny_leave_the_inputs_unscaled():
    x = np.array([[1.0], [5.0]])
    with pytest.warns(UserWarning, match="not scaled"):
        preprocessing, schema, _ = fit([x, x])
    np.testing.assert_array_equal(preprocessing.inputs(x, schema), x)
