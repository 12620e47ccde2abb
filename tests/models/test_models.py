import numpy as np
import pytest
import torch

import fluqlite as fq
from fluqlite.models import MLP, LogisticRegression, ResNet18, SmallCNN, UNet


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 7, 9), (1, 1, 2), (3, 100, 64)])
@pytest.mark.parametrize("model", [LogisticRegression(), MLP(), SmallCNN(), UNet()], ids=repr)
def test_models_fit_any_image_size(model, shape):
    pixels = shape[1:] if isinstance(model, UNet) else ()
    assert model.build(shape, 4)(torch.zeros(2, *shape)).shape == (2, 4, *pixels)


def test_resnet18_has_the_size_of_the_usual_small_image_variant():
    # torchvision's 11,689,512, with a 3x3 stem for its 7x7 one and 10 outputs for its 1,000.
    expected = 11_689_512 - 64 * 3 * (49 - 9) - 513 * 990
    for norm in ("group", "batch"):
        module = ResNet18(norm).build((3, 28, 28), 10)
        assert sum(parameter.numel() for parameter in module.parameters()) == expected


def test_resnet18_trains():
    rng = np.random.default_rng(0)
    sites = {name: (rng.random((6, 8, 8)), np.arange(6) % 2) for name in "ab"}
    federation = fq.Federation.from_arrays(sites, validation=0, calibration=0, test=0)
    run = fq.train(federation, fq.FedAvg(), model=ResNet18("batch"), rounds=1)
    assert run.module().bn1.num_batches_tracked == 1


def test_the_default_models_learn_images_and_masks():
    digits = fq.datasets.load("digits", sites=3)
    scores = fq.evaluate(fq.train(digits, fq.FedAvg(), rounds=6), digits, "validation")
    assert scores.loc["overall", "accuracy"] > 0.85
    masks = fq.testing.small_federation("segmentation")
    scores = fq.evaluate(fq.train(masks, fq.FedAvg(), rounds=25), masks, "validation")
    assert scores.loc["overall", "dice"] > 0.7
