import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite.ensembles import MCDropout
from tests.beds import ALL_TRAIN, random_federation


def test_half_dropped_inputs_give_mean_three_and_variance_five():
    """The output is 2 z1 + 4 z2 for fair coins z: 0, 2, 4 or 6."""

    def model():
        layer = nn.Linear(2, 1, bias=False)
        layer.weight.data = torch.tensor([[1.0, 2.0]])
        return nn.Sequential(nn.Dropout(0.5), layer)

    sites = {"a": ([[1.0, 1.0], [0.0, 1.0]], [0.0, 1.0])}
    fed = fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)
    run = fq.train(fed, MCDropout(passes=2000), model=model, rounds=0, standardize=False)
    prediction = run.predict([[1.0, 1.0]])
    assert set(prediction.samples.ravel()) == {0, 2, 4, 6}
    assert prediction.mean.item() == pytest.approx(3, abs=0.2)  # 4 standard errors
    assert prediction.epistemic.item() == pytest.approx(5, abs=0.4)


def test_training_is_fedavg():
    fed = random_federation()
    ours, plain = (fq.train(fed, method, rounds=2) for method in (MCDropout(), fq.FedAvg()))
    assert torch.equal(ours.fitted.shared["parameters"], plain.fitted.shared["parameters"])
    assert ours.ledger.total() == plain.ledger.total()


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8))
        self.drop, self.head = nn.Dropout(0.5), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.drop(self.body(x)))


@pytest.mark.parametrize("model", [Normed, lambda: nn.Sequential(*Normed().children())])
def test_samples_differ_while_batch_norm_stays_frozen(model):
    fed = random_federation()
    run = fq.train(fed, MCDropout(passes=1500), model=model, rounds=2)
    buffers, x = run.fitted.shared["buffers"].clone(), fed.pooled("train").x[:6] + 3
    samples = run.predict(x).samples
    assert (samples.std(axis=0) > 1e-3).all()
    assert torch.equal(run.fitted.shared["buffers"], buffers)
    # The head is linear, so the mean log odds are those of the network in evaluation mode.
    with torch.no_grad():
        logits = run.module()(run.prepared(x)).numpy()
    odds = np.log(samples[..., 0] / samples[..., 2])
    error = np.abs(odds.mean(axis=0) - (logits[:, 0] - logits[:, 2]))
    assert (error < 4 * odds.std(axis=0) / np.sqrt(1500)).all()


@pytest.mark.parametrize(
    "model", [fq.models.MLP(), lambda: nn.Sequential(nn.Dropout(0.0), nn.Linear(5, 3))]
)
def test_a_network_without_dropout_is_refused(model):
    with pytest.raises(ValueError, match=r"needs a model with an nn\.Dropout"):
        fq.train(random_federation(), MCDropout(), model=model)
