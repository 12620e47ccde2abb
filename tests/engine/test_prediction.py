import numpy as np
import torch
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

import fluqlite as fq
from tests.beds import random_federation


def test_members_split_the_entropy_of_their_mean():
    logits = np.random.default_rng(0).normal(size=(5, 7, 3))
    prediction = fq.Prediction.from_member_outputs(torch.tensor(logits), "classification")
    probs = softmax(logits, axis=-1)
    np.testing.assert_allclose(prediction.probs, probs.mean(axis=0))
    np.testing.assert_allclose(prediction.aleatoric, entropy(probs, axis=-1).mean(axis=0))
    divergences = entropy(probs, np.broadcast_to(probs.mean(axis=0), probs.shape), axis=-1)
    np.testing.assert_allclose(prediction.epistemic, divergences.mean(axis=0))


def test_regression_members_split_the_variance():
    prediction = fq.Prediction.from_samples(np.array([[1.0], [7.0]]), "regression", noise=16)
    parts = prediction.mean, prediction.epistemic, prediction.aleatoric, prediction.std
    assert np.concatenate(parts).tolist() == [4, 9, 16, 5]


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(4, 3), nn.Linear(5, 4)

    def forward(self, x):
        return self.head(self.body(x).tanh())


def test_features_are_what_the_last_layer_to_run_sees():
    federation = random_federation()
    run, x = fq.train(federation, fq.FedAvg(), model=HeadFirst, rounds=1), federation["s0"].train.x
    with torch.no_grad():
        logits = run.module().head(torch.from_numpy(run.features(x)))
    np.testing.assert_allclose(logits, run.predict(x).logits, atol=1e-6)
