from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import fluqlite as fq
from fluqlite.sources import LostUpdates, Quantize
from tests.beds import random_federation


def round_trip(reply, told, bits, seed=0):
    site = SimpleNamespace(rng=lambda purpose: np.random.default_rng(seed))
    sent = Quantize(bits).send(site, told, reply)
    return Quantize(bits).receive(None, {"a": told}, {"a": sent})["a"]


@given(st.integers(0, 100), st.integers(1, 16), st.sampled_from([(2,), (13,), (3, 9)]))
def test_the_error_is_at_most_one_level_of_the_change(seed, bits, shape):
    start, change = torch.tensor(np.random.default_rng(seed).normal(size=(2, *shape))).float()
    told = {"inner": {"parameters": 10 * start}}
    reply = {"inner": {"parameters": 10 * start + change}, "rows": 3}
    received = round_trip(reply, told, bits)
    level = np.ptp(change.numpy(), axis=-1, keepdims=True) / (2**bits - 1)
    error = (received["inner"]["parameters"] - reply["inner"]["parameters"]).abs().numpy()
    assert (error <= level + 1e-5).all() and received["rows"] == 3


def test_rounding_is_unbiased_with_the_variance_of_a_coin():
    values = torch.tensor([0.0, 1.0] + [0.2] * 20_000)
    rounded = round_trip({"parameters": values}, {}, bits=1)["parameters"][2:]
    assert set(rounded.tolist()) == {0, 1}
    assert rounded.mean() == approx(0.2, abs=0.01) and rounded.var() == approx(0.16, abs=0.01)


def test_buffers_and_constants_are_exact_variances_stay_positive_and_nan_is_not_hidden():
    variance = torch.tensor([1e-3, 0.5, 9.0])
    reply = {"buffers": variance, "variance": variance, "same": torch.ones(4)}
    received = round_trip(reply, {"variance": variance.flip(0)}, bits=1)
    assert received["buffers"] is variance and received["same"].tolist() == [1] * 4
    assert received["variance"].min() > 0
    for bad in (torch.nan, torch.inf):
        assert not round_trip({"w": torch.tensor([0, bad, 1])}, {}, 4)["w"].isfinite().any()


@pytest.mark.parametrize("method", [fq.FedAvg(), fq.ensembles.GlobalEnsemble(2)])
def test_the_ledger_counts_packed_bytes_and_sixteen_bits_change_little(method):
    federation = random_federation()
    exact, fine, coarse = (
        fq.train(federation, method, rounds=3, transforms=transforms)
        for transforms in ([], [Quantize(16)], [Quantize(3)])
    )
    x, members = federation.pooled("train").x, getattr(method, "members", 1)
    np.testing.assert_allclose(fine.predict(x).probs, exact.predict(x).probs, atol=1e-3)
    packed = coarse.ledger.table().query("entry == 'parameters.packed'")
    assert (packed["bytes"] == 3 * members * 3 * -(-exact.network.size // 8)).all()
    assert len(packed) == 3


def test_a_lost_update_is_paid_for_and_leaves_no_trace_at_its_site():
    class Counting(fq.FedAvg):
        async def round(self, server, state):
            replies = await server.ask(self.count)
            for name, reply in replies.items():
                heard[name] = heard.get(name, 0) + 1
                assert reply["count"] == heard[name]
            return state

        def count(self, site, message):
            site.state["count"] = site.state.get("count", 0) + 1
            return dict(site.state)

    heard = {}
    run = fq.train(random_federation(), Counting(), rounds=300, transforms=[LostUpdates(0.6)])
    assert sum(heard.values()) / 900 == approx(0.4, abs=0.05)
    assert run.ledger.table().query("step == 'count'")["messages"].tolist() == [300] * 3


def test_bad_settings_are_refused():
    for make, bad in ((Quantize, 0), (Quantize, 17), (Quantize, 2.5), (LostUpdates, 1)):
        with pytest.raises(ValueError, match="must be"):
            make(bad)
