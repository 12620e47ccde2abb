from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fluqlite as fq
from fluqlite.data.rows import Rows
from fluqlite.ensembles import DistilledEnsemble, LocalEnsemble
from fluqlite.ensembles.distillation import distil, teacher_probs
from tests.beds import ALL_TRAIN, random_federation


class Constant(nn.Linear):
    """Its logits are its bias."""

    def __init__(self, outputs):
        super().__init__(5, outputs)
        self.weight.requires_grad_(False).zero_()


class Student(fq.Method):
    needs_public = True

    def __init__(self, biases):
        self.teachers = [{"parameters": bias} for bias in biases]

    async def round(self, server, state):
        probs = teacher_probs(server.network, self.teachers, server.tensors()[0])
        return (await distil(server, state, probs.mean(0))).weights


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_student_learns_the_mean_of_probabilities_not_of_logits(outputs):
    """Teachers at (0.9, 0.1) and (0.5, 0.5) give 0.7; their mean logit would give 0.75."""
    biases = torch.tensor([[0, -np.log(9)], [0, 0]]).float()[:, -outputs:]
    fed = random_federation(classes=2, public=0.2)
    local = fq.LocalTraining(steps=100, lr=1, momentum=0)
    run = fq.train(fed, Student(biases), model=lambda: Constant(outputs), local=local, rounds=1)
    assert run.predict(np.zeros((1, 5))).probs[0] == pytest.approx([0.7, 0.3], abs=1e-4)


def test_a_distilled_ensemble_of_two_sites_gives_the_mean_of_their_rates():
    x = np.zeros((100, 5))
    sites = {"a": (x, (np.arange(100) < 10).astype(int)), "b": (x, np.arange(100) % 2)}
    fed = fq.Federation.from_arrays(sites, **ALL_TRAIN)
    fed = replace(fed, public=Rows(x[:8], np.ones(8, int)))  # labels that must not be used
    method = DistilledEnsemble(LocalEnsemble(), epochs=100, lr_factor=1)
    local = fq.LocalTraining(steps=200, batch_size=100, lr=1, momentum=0)
    run = fq.train(fed, method, model=lambda: Constant(2), local=local, rounds=1, standardize=False)
    assert run.predict(x[:1]).probs[0] == pytest.approx([0.7, 0.3], abs=1e-4)


def test_distilling_needs_public_rows_and_an_ensemble():
    with pytest.raises(ValueError, match="needs public rows"):
        fq.train(random_federation(), DistilledEnsemble())
    with pytest.raises(TypeError, match="teacher must be an ensemble"):
        DistilledEnsemble(fq.FedAvg())
