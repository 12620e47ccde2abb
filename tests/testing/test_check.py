"""The conformance check must fail methods that break its rules."""

import itertools
from dataclasses import dataclass, replace

import pytest
import torch

import fluqlite as fq


@dataclass(frozen=True)
class Base(fq.FedAvg):
    tasks = ("classification",)


@dataclass(frozen=True)
class Unnormalised(Base):
    def predict(self, network, state, x, task):
        prediction = super().predict(network, state, x, task)
        return replace(prediction, probs=prediction.probs / 2)


@dataclass(frozen=True)
class GlobalNoise(Base):
    async def update(self, site, message):
        reply = await super().update(site, message)
        return reply | {"parameters": reply["parameters"] + torch.randn(site.network.size)}


@dataclass(frozen=True)
class ChangesTheMessage(Base):
    async def update(self, site, message):
        message["parameters"].mul_(0.5)
        return await super().update(site, message)


@dataclass(frozen=True)
class AcrossJobs(fq.Rule):
    def update(self, step):
        step.descend(step.gradient / step.gradient.norm())


@dataclass(frozen=True)
class SeesTheStack(Base):
    async def update(self, site, message):
        return {**(await site.fit(message, rule=AcrossJobs())).weights, "rows": site.size}


@dataclass(frozen=True)
class ChangesStateInPlace(Base):
    async def update(self, site, message):
        calls = site.state.setdefault("calls", torch.zeros(1)).add_(1)
        return await super().update(site, message) | {"rows": calls.item()}


@dataclass(frozen=True)
class HiddenCounter(Base):
    async def start(self, server):
        HiddenCounter.counter = itertools.count(1)
        return await super().start(server)

    async def finish(self, server, state):
        return fq.Fitted({"parameters": state["parameters"] * next(self.counter)})


@dataclass(frozen=True)
class SendsRows(Base):
    scaled: bool = False

    async def update(self, site, message):
        x = site.tensors()[0] if self.scaled else site.rows("train").x
        return await super().update(site, message) | {"x": x}


@dataclass(frozen=True)
class PrintsRows(Base):
    async def update(self, site, message):
        print(site.rows("test").x[0])
        return await super().update(site, message)


@pytest.mark.parametrize(
    ("method", "rule"),
    [
        (Unnormalised(), "valid_predictions"),
        (GlobalNoise(), "same_seed"),
        (ChangesTheMessage(), "through_bytes"),
        (SeesTheStack(), "fast_equals_plain"),
        (ChangesStateInPlace(), "lost_reply"),
        (HiddenCounter(), "resume"),
        (SendsRows(), "no_marker"),
        (SendsRows(scaled=True), "no_marker"),
        (PrintsRows(), "no_marker"),
    ],
    ids=repr,
)
def test_a_broken_method_fails_the_check_for_its_fault(method, rule):
    with pytest.raises(fq.testing.ConformanceError, match=rule):
        fq.testing.check(method, only=[rule])


def test_a_method_from_outside_the_package_passes():
    fq.testing.check(Base())
