"""Prediction by averaging over draws of the weights."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from fluqlite.bayes.gaussian import Gaussian, standard_normal
from fluqlite.data.schema import Task
from fluqlite.engine.messages import Message
from fluqlite.engine.network import Network, weights_in
from fluqlite.engine.prediction import Prediction
from fluqlite.randomness import stream

_NUDGE = 0.02  # the share of a draw at which the slope is measured, by a finite difference


def fixed_draws(q: Gaussian, count: int) -> Iterator[Tensor]:
    """Yield the same draws on every call, in mirrored pairs, which cancel most of their noise."""
    rng, mean, std = stream("posterior draws"), q.mean, q.std
    for number in range(count):
        if number % 2 == 0:
            offset = std * standard_normal(rng, len(mean))
        yield mean - offset if number % 2 else mean + offset


def predict_from_draws(
    network: Network,
    draws: Iterable[Tensor],
    state: Message,
    x: Tensor,
    task: Task,
    noise: float | None = None,
) -> Prediction:
    """Average the predictions of parameter vectors, and split the uncertainty in two.

    Args:
        network: The network.
        draws: Parameter vectors, such as the rows of a matrix or :func:`fixed_draws`.
        state: Supplies the ``"buffers"``, if the network has any.
        x: Prepared inputs.
        task: The task.
        noise: For regression, the variance of a prepared target about the network's output.
    """
    members = (weights_in(state) | {"parameters": draw} for draw in draws)
    return Prediction.from_member_outputs(network.outputs_of(members, x), task, noise)


def predict_linearised(
    network: Network,
    q: Gaussian,
    count: int,
    state: Message,
    x: Tensor,
    task: Task,
    noise: float | None = None,
) -> Prediction:
    """Like :func:`predict_from_draws`, for the network made linear in its weights at q's mean.

    That is the model whose curvature the Fisher information measures (Immer et al. 2021). Draws
    from a Laplace approximation that are run through the network itself predict far worse.
    """
    mean = q.mean
    nudged = (mean.lerp(draw, _NUDGE) for draw in islice(fixed_draws(q, count), 0, None, 2))
    members = (weights_in(state) | {"parameters": vector} for vector in chain([mean], nudged))
    outputs = network.outputs_of(members, x)
    offsets = (outputs[1:] - outputs[0]) / _NUDGE
    mirrored = torch.stack([offsets, -offsets], dim=1).flatten(0, 1)[:count]
    return Prediction.from_member_outputs(outputs[0] + mirrored, task, noise)
