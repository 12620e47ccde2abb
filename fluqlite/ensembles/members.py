"""What every ensemble shares: members kept as one stack of weights, and their joint prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fluqlite.data.schema import Task
from fluqlite.engine.messages import Message
from fluqlite.engine.method import ALL_TASKS, Fitted, Method
from fluqlite.engine.network import Network, Weights, weights_in
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.server import Server


def stack(members: Iterable[Mapping[str, Tensor]]) -> Weights:
    """Return the members' weights as one message, with a row per member."""
    listed = list(members)
    return {name: torch.stack([own[name] for own in listed]) for name in weights_in(listed[0])}


def unstack(stacked: Mapping[str, Tensor]) -> list[Weights]:
    """Invert :func:`stack`."""
    weights = weights_in(stacked)
    return [dict(zip(weights, rows, strict=True)) for rows in zip(*weights.values(), strict=True)]


def independent_starts(network: Network, count: int) -> Weights:
    """A stack of initial weights. The first is the one that a single model would start from."""
    others = (network.initial_weights("member", number) for number in range(1, count))
    return stack([network.initial_weights(), *others])


@dataclass(frozen=True)
class Ensemble(Method):
    """Predicts the mean over the stack called ``"members"``, and splits its uncertainty in two."""

    tasks = ALL_TASKS

    async def finish(self, server: Server, state: Message) -> Fitted:
        return Fitted({"members": weights_in(state)})

    def predict(self, network: Network, state: Message, x: Tensor, task: Task) -> Prediction:
        outputs = network.outputs_of(unstack(state["members"]), x)
        return Prediction.from_member_outputs(outputs, task)

    def features(self, network: Network, state: Message, x: Tensor) -> Tensor:
        """What the members' last layers see, side by side."""
        return torch.cat([network.features(own, x) for own in unstack(state["members"])], dim=1)
