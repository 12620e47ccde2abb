from dataclasses import dataclass

import numpy as np
import pytest
import torch
from pytest import approx

import fluqlite as fq
from fluqlite.testing.wire import Wire
from tests.beds import bed_g, random_federation, theta, train_on_g


@dataclass(frozen=True)
class Clip(fq.Transform):
    limit: float

    def send(self, site, told, reply):
        site.spent["replies"] = site.spent.get("replies", 0) + 1
        change = (reply["parameters"] - told["parameters"]).clamp(-self.limit, self.limit)
        return reply | {"parameters": told["parameters"] + change}


@dataclass(frozen=True)
class Shift(fq.Transform):
    def send(self, site, told, reply):
        return reply | {"parameters": reply["parameters"].double() + 100}

    def receive(self, server, told, replies):
        return {n: r | {"parameters": (r["parameters"] - 100).float()} for n, r in replies.items()}


@dataclass(frozen=True)
class Double(fq.Transform):
    def send(self, site, told, reply):
        return reply | {"parameters": reply["parameters"] * 2}

    def receive(self, server, told, replies):
        return {name: r | {"parameters": r["parameters"] / 2} for name, r in replies.items()}


def one_step(*transforms, **options):
    return train_on_g(fq.FedAvg(), rounds=1, steps=1, transforms=transforms, **options)


def test_a_site_part_changes_what_is_averaged():
    # One step from 0 takes site a to a sixteenth of where it takes b, which is past the limit.
    own_a = 2 * theta(one_step()) / 17
    assert theta(one_step(Clip(0.5))) == approx((own_a + 0.5) / 2)


def test_the_server_undoes_transforms_in_reverse_and_the_ledger_counts_what_was_sent():
    plain, changed = one_step(), one_step(Shift(), Double())
    assert theta(changed) == approx(theta(plain))
    assert changed.ledger.total("sent") == plain.ledger.total("sent") + 2 * 4
    assert changed.ledger.total("received") == plain.ledger.total("received")


def test_a_repeated_request_is_transformed_once():
    class Watched(Wire):
        def _connection(self, hosts):
            self.hosts = hosts
            return super()._connection(hosts)

    wire = Watched(bed_g(), fault="repeat")
    one_step(Clip(0.5), federation=wire)
    assert [host.spent for host in wire.hosts.values()] == [{"replies": 1}] * 2


def test_transforms_are_recorded_and_a_checkpoint_goes_on_with_the_same_ones(tmp_path):
    federation, noise = random_federation(), [fq.sources.Quantize(2), fq.sources.LostUpdates(0.3)]
    whole = fq.train(federation, fq.Scaffold(), rounds=5, transforms=noise)
    fq.train(federation, fq.Scaffold(), rounds=2, transforms=noise, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="differs in: transforms"):
        fq.train(federation, fq.Scaffold(), rounds=5, checkpoint=tmp_path)
    resumed = fq.train(federation, fq.Scaffold(), rounds=5, transforms=noise, checkpoint=tmp_path)
    assert torch.equal(resumed.fitted.shared["parameters"], whole.fitted.shared["parameters"])
    resumed.save(tmp_path)
    assert fq.load(tmp_path).settings["transforms"] == [
        {"type": "Quantize", "settings": {"bits": 2}},
        {"type": "LostUpdates", "settings": {"chance": 0.3}},
    ]
    wired = fq.train(Wire(federation), fq.Scaffold(), rounds=5, transforms=noise, fast=False)
    plain = fq.train(federation, fq.Scaffold(), rounds=5, transforms=noise, fast=False)
    np.testing.assert_allclose(*(run.fitted.shared["parameters"] for run in (wired, plain)))


@pytest.mark.parametrize("bad", [Clip(1.0), [Clip], ["quantize"]])
def test_anything_but_a_list_of_transforms_is_refused(bad):
    with pytest.raises(TypeError, match="transforms must be a list"):
        fq.train(bed_g(), fq.FedAvg(), transforms=bad)


def test_pooled_rows_pass_through_no_transform():
    with pytest.raises(ValueError, match="transforms cannot apply"):
        fq.train(bed_g(), fq.Pooled(), transforms=[Clip(1.0)])
