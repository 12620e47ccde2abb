import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss
from torch import nn

import fluqlite as fq
from fluqlite.testing.wire import Wire
from tests.beds import passthrough


def overconfident(factor, classes=3, rows=3000, validation=0.5):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (rows, classes))
    y = rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    return fq.Federation.from_pooled(logits * factor, y, sites=3, validation=validation)


@pytest.mark.parametrize("factor", [0.3, 1, 4])
def test_the_temperature_minimises_the_pooled_validation_loss(factor):
    federation = overconfident(factor)
    model = fq.calibrate(passthrough(federation), federation, fq.TemperatureScaling())
    rows = federation.pooled("validation")
    best = minimize_scalar(
        lambda t: log_loss(rows.y, softmax(rows.x / t, axis=1)), bounds=(0.1, 10)
    )
    assert model.fitted.shared["temperature"] == approx(best.x, rel=1e-3)
    assert best.x == approx(factor, rel=0.12)
    np.testing.assert_allclose(model.predict(rows.x).probs, softmax(rows.x / best.x, 1), atol=1e-3)


class Binary(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.scale = form, nn.Parameter(torch.ones(1))

    def forward(self, x):
        logit = self.scale * (x[:, 1] - x[:, 0])
        return {"flat": logit, "column": logit[:, None], "pair": self.scale * x}[self.form]


def test_a_binary_model_may_return_its_logits_in_three_shapes():
    federation = overconfident(3, classes=2)
    rows, probs = federation.pooled("test"), []
    for form in ("flat", "column", "pair"):
        run = fq.train(federation, fq.FedAvg(), model=lambda form=form: Binary(form), rounds=1)
        model = fq.calibrate(run, federation, fq.TemperatureScaling())
        probs.append(model.predict(rows.x).probs)
        assert model.fitted.shared["temperature"] > 0
        before = fq.metrics.auroc(run.predict(rows.x).probs, rows.y)
        assert fq.metrics.auroc(probs[-1], rows.y) == approx(before)
    np.testing.assert_allclose(probs[1:], [probs[0]] * 2, atol=1e-5)


def test_validation_rows_without_an_error_leave_the_temperature_alone():
    federation = overconfident(1)
    for site in federation.sites.values():
        site.validation.y[:] = site.validation.x.argmax(axis=1)
    with pytest.warns(UserWarning, match="stays at 1"):
        model = fq.calibrate(passthrough(federation), federation, fq.TemperatureScaling())
    assert model.fitted.shared["temperature"] == 1


def test_it_needs_validation_rows_and_must_come_before_sets():
    federation = overconfident(1, validation=0)
    run = passthrough(federation)
    with pytest.raises(ValueError, match="validation rows"):
        fq.calibrate(run, federation, fq.TemperatureScaling())
    with_sets = fq.calibrate(run, federation, fq.conformal.FCP())
    with pytest.raises(ValueError, match="Apply it first"):
        fq.calibrate(with_sets, federation, fq.TemperatureScaling())


def sites_with(factors, rows=(3000, 3000)):
    rng, sites = np.random.default_rng(0), {}
    for name, factor, count in zip("abc", factors, rows, strict=False):
        logits = rng.normal(0, 1.5, (count, 3))
        sites[name] = logits * factor, rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    return fq.Federation.from_arrays(sites, validation=0.5, classes=range(3))


@pytest.mark.parametrize("prior", [0, 1000])
def test_a_sites_temperature_minimises_its_loss_plus_the_prior(prior):
    federation = sites_with([0.5, 3])
    calibrator = fq.calibration.SiteTemperature(prior)
    model = fq.calibrate(passthrough(federation), federation, calibrator)

    def loss(rows, t):
        return log_loss(rows.y, softmax(rows.x / t, axis=1))

    pooled = federation.pooled("validation")
    for name, site in federation.sites.items():
        own = site.validation
        best = minimize_scalar(
            lambda t, own=own: len(own) * loss(own, t) + prior * loss(pooled, t), bounds=(0.1, 10)
        )
        expected = softmax(own.x / best.x, axis=1)
        np.testing.assert_allclose(model.predict(own.x, name).probs, expected, atol=1e-3)


def test_one_patients_loss_is_not_sent_and_that_site_gets_the_shared_temperature():
    federation = sites_with([2, 2], rows=(500, 4))
    assert len(federation["b"].validation) == 1
    wire = Wire(federation, model=None)
    run = fq.train(federation, fq.FedAvg(), rounds=2)
    model = fq.calibrate(run, wire, fq.calibration.SiteTemperature(0))
    assert set(model.fitted.personal) == {"a"}
    assert sorted(sent["patients"] for sent in wire.traffic if sent) == [0, 250]
