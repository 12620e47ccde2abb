"""Prediction by averaging over draws of the weights."""

from collections.abc import Iterable, Iterator

from torch import Tensor

from fluqlite.bayes.gaussian import Gaussian, standard_normal
from fluqlite.data.schema import Task
from fluqlite.engine.messages import Message
from fluqlite.engine.network import Network, weights_in
from fluqlite.engine.prediction import Prediction
from fluqlite.randomness import stream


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
