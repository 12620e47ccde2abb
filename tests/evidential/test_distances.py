import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

import fluqlite as fq
from fluqlite.engine.training.dense import DenseStack
from fluqlite.evidential import DUQ, SNGP
from tests.beds import ALL_TRAIN, random_federation


@pytest.mark.parametrize("sizes", [(70, 33, 120), (50,)])
def test_sngp_has_the_pooled_laplace_posterior(sizes):
    fed = random_federation(sizes)
    run = fq.train(fed, SNGP(random_features=24), rounds=3)
    module = run.module()

    @torch.no_grad()
    def phi_and_logits(x):
        x = run.prepared(x)
        return module.head[:2](module.encoder(x)).double().numpy(), module(x).double().numpy()

    phi, logits = phi_and_logits(fed.pooled("train").x)
    top = softmax(logits, axis=1).max(axis=1)
    precision = np.eye(24) + phi.T @ np.diag(top * (1 - top)) @ phi
    x = np.random.default_rng(0).normal(0, 3, (9, 5))
    phi, logits = phi_and_logits(x)
    variance = np.diag(phi @ np.linalg.solve(precision, phi.T))
    expected = softmax(logits / np.sqrt(1 + np.pi * variance / 8)[:, None], axis=1)
    assert run.predict(x).ood_score == pytest.approx(variance, rel=1e-4)
    assert run.predict(x).probs == pytest.approx(expected, rel=1e-4)
    assert DenseStack.of(run.network) is not None


def test_sngps_features_approximate_the_gaussian_kernel():
    method = SNGP(random_features=2000, length_scale=2, amplitude=3)
    module = method.adapt(nn.Linear(5, 3), random_federation().schema)
    phi = module.head[:2](torch.tensor([[0.0] * 5, [2.0, 0, 0, 0, 0]]))
    assert (phi @ phi[0] / 9).tolist() == pytest.approx([1, np.exp(-0.5)], abs=0.1)


@pytest.mark.parametrize("shape", [(5,), (8, 8)])
def test_the_encoders_matrices_stay_within_the_bound(shape):
    module = fq.train(random_federation(shape=shape), SNGP(bound=0.4), rounds=6).module()
    matrices = [p.flatten(1) for p in module.encoder.parameters() if p.ndim > 1]
    assert [torch.linalg.matrix_norm(m, 2).item() for m in matrices] == pytest.approx(
        [0.4] * len(matrices), rel=0.06
    )


def duq_on_a_line(sites, **settings):
    """The features are the inputs, and no weight moves."""
    fed = fq.Federation.from_arrays(sites, classes=[0, 1], **ALL_TRAIN)
    method, local = DUQ(embedding=3, length_scale=0.5, **settings), fq.LocalTraining(lr=0)
    options = {"model": lambda: nn.Linear(1, 2), "local": local, "standardize": False}
    return [fq.train(fed, method, rounds=rounds, **options) for rounds in (0, 1)]


def at(value, rows, label=0):
    return np.full((rows, 1), float(value)), np.full(rows, label)


def test_a_centroid_is_the_mean_over_rows_and_only_sites_with_five_patients_move_it():
    sites = {"a": at(0, 15), "b": at(4, 5), "c": at(100, 4), "d": at(100, 4, label=1)}
    before, run = duq_on_a_line(sites, decay=0)
    head = run.module().head
    slopes = head.embed.weight.detach().view(2, 3)
    assert torch.allclose(head.centroids[0], slopes[0] * 1)  # not 2, the mean over sites
    assert torch.equal(head.centroids[1], before.module().head.centroids[1])
    one_sigma_away = 1 + 0.5 / slopes[0].square().mean().sqrt().item()
    assert run.predict([[one_sigma_away]]).logits[0, 0] == pytest.approx(-0.5, abs=1e-5)


def test_a_centroid_keeps_its_share_of_the_past():
    (x, y), (x1, y1) = at(2, 10), at(0, 10, label=1)
    before, after = duq_on_a_line({"a": (np.r_[x, x1], np.r_[y, y1])}, decay=0.75)
    old, new = before.module().head, after.module().head
    expected = 0.75 * old.centroids[0] + 0.25 * 2 * old.embed.weight[:3, 0]
    assert torch.allclose(new.centroids[0], expected)


def test_a_duq_step_follows_the_papers_loss():
    fed = random_federation((20,))
    options = {"model": fq.models.MLP((6,)), "local": fq.LocalTraining(steps=1, lr=1, momentum=0)}
    method = DUQ(embedding=4, length_scale=0.5, penalty=0.3)
    before, after = (fq.train(fed, method, rounds=rounds, **options) for rounds in (0, 1))
    old, rows = before.module(), fed.pooled("train")
    x = before.prepared(rows.x).requires_grad_()
    kernels = old(x).exp()
    (slope,) = torch.autograd.grad(kernels.sum(), x, create_graph=True)
    loss = nn.BCELoss()(kernels, torch.eye(3)[rows.y]) + 0.3 * ((slope.norm(dim=1) - 1) ** 2).mean()
    loss.backward()
    for was, now in zip(old.parameters(), after.module().parameters(), strict=True):
        assert torch.allclose(was - now, was.grad, atol=1e-3)
