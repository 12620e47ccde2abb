import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import digamma, entr
from torch import nn

import fluqlite as fq
from fluqlite.evidential import EDL
from fluqlite.evidential.dirichlet import predict_from_evidence
from fluqlite.evidential.edl import EvidentialLoss
from tests.beds import ALL_TRAIN

THREE_AND_ONE = torch.tensor([[np.log(2), -50.0]] * 2)


def test_the_losses_of_a_dirichlet_of_three_and_one():
    y, divergence = torch.tensor([0, 1]), np.log(3) - 2 / 3
    assert EvidentialLoss("squared", 1)(THREE_AND_ONE, y) == pytest.approx([0.2, 1.2 + divergence])
    harmonic = [1 / 3, 1 + 1 / 2 + 1 / 3]
    assert EvidentialLoss("cross-entropy", 0)(THREE_AND_ONE, y) == pytest.approx(harmonic)


def test_the_two_parts_are_those_of_an_ensemble_drawn_from_the_dirichlet():
    draws = np.random.default_rng(0).dirichlet([4, 2, 1.5], size=(200_000, 1))
    expected = fq.Prediction.from_samples(draws, "classification")
    got = predict_from_evidence(torch.tensor([[3, 1, 0.5]]).log())
    for part in ("probs", "aleatoric", "epistemic"):
        assert getattr(got, part) == pytest.approx(getattr(expected, part), abs=2e-3)


@given(st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=6))
def test_any_evidence_gives_finite_parts_that_add_up(log_evidence):
    got = predict_from_evidence(torch.tensor([log_evidence]))
    assert np.isfinite(got.ood_score).all() and got.aleatoric >= 0
    assert got.aleatoric + got.epistemic == pytest.approx(entr(got.probs).sum(), abs=1e-6)


def test_edl_reaches_the_minimum_of_its_loss_with_the_penalty_of_the_last_round():
    """Three quarters of identical rows have class 0. Dir(a, 1) is log a - 1 + 1/a from flat."""

    def mean_loss(log_evidence):
        a = 1 + np.exp(log_evidence)
        wrong = np.log(a[::-1]) - 1 + 1 / a[::-1]
        return np.dot([0.75, 0.25], digamma(a.sum()) - digamma(a) + 0.1 * wrong)

    def model():
        layer = nn.Linear(1, 2, bias=False)
        nn.init.zeros_(layer.weight)
        return layer

    fed = fq.Federation.from_arrays({"a": (np.ones((4, 1)), [0, 0, 0, 1])}, **ALL_TRAIN)
    options = {"local": fq.LocalTraining(steps=150, lr=2), "standardize": False}
    run = fq.train(fed, EDL(penalty=0.2, ramp=4), model=model, rounds=2, **options)
    alpha = 1 + np.exp(minimize(mean_loss, [0, 0], tol=1e-10).x)
    assert np.exp(run.predict([[1.0]]).logits[0]) == pytest.approx(alpha, rel=0.01)
