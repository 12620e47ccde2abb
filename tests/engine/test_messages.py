import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fluqlite.engine.messages import decode, encode, measure
from fluqlite.randomness import stream

ARRAYS = arrays(
    st.sampled_from([bool, np.uint8, np.int64, np.float32, np.float64]),
    array_shapes(min_dims=0, min_side=0),
)
LEAVES = st.integers() | st.floats() | ARRAYS.map(np.transpose) | ARRAYS.map(torch.from_numpy)
VALUES = st.recursive(
    LEAVES, lambda inner: st.dictionaries(st.text(), inner, max_size=3), max_leaves=6
)


def plain(value):
    if isinstance(value, dict):
        return [(name, plain(item)) for name, item in value.items()]
    if isinstance(value, np.ndarray | torch.Tensor):
        return type(value), value.dtype, tuple(value.shape), np.asarray(value).tobytes()
    return repr(value)


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_any_message_survives_bytes(message):
    assert plain(decode(encode(message))) == plain(message)


def test_a_view_is_sent_without_the_rest_of_its_tensor():
    stack = torch.arange(10_000.0).view(100, 100)
    message = {"row": stack[3], "same": stack[3], "count": 2}
    assert measure(message) == (("row", 400), ("same", 400), ("count", 8))
    assert len(encode(message)) < 1200


@pytest.mark.parametrize("value", ["text", [1, 2], None, np.array(["id"])])
def test_other_values_are_refused_by_name(value):
    with pytest.raises(TypeError, match=r"'outer\.inner'"):
        measure({"outer": {"inner": value}})


def test_streams_repeat_for_one_key_and_are_unrelated_for_others():
    keys = [(0, "a", 1), (0, "a", 2), (0, "b", 1), (1, "a", 1), (0, "a1")]
    draws = np.array([stream(*key).normal(size=4000) for key in keys])
    np.testing.assert_array_equal(draws[0], stream(0, "a", 1).normal(size=4000))
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 4 / np.sqrt(4000)
