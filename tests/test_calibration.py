import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss
from torch import nn

import fluqlite as fq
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
