"""Update rules: what a method does with each gradient."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor


@dataclass(slots=True)
class Step:
    """What a rule sees of one job at one step.

    Write a rule for one site, with vectors of shape (P,). The trainer may pass several jobs at
    once along a leading axis, so change tensors in place and reduce only over ``dim=-1``.

    Attributes:
        parameters: The vector being trained.
        gradient: The gradient of the batch's mean loss with respect to the network's weights.
            The rule may overwrite it.
        memory: The tensors that the job was given. Their final values are returned with it.
        lr: This round's learning rate.
        descend: Takes the optimiser's step against a gradient.
        normal: Returns standard normal noise, one value per network weight, from the job's stream.
        index: The number of steps taken before this one.
    """

    parameters: Tensor
    gradient: Tensor
    memory: Mapping[str, Tensor]
    lr: float
    descend: Callable[[Tensor], None]
    normal: Callable[[], Tensor]
    index: int = 0


@dataclass(frozen=True)
class Rule:
    """Plain descent. Subclass it as a frozen dataclass: jobs with equal rules train together."""

    def weights(self, step: Step) -> Tensor:
        """Return the network weights at which the next gradient is taken.

        Override this if the parameters are not the weights themselves, as when they are the
        means and spreads that the weights are drawn from.
        """
        return step.parameters

    def update(self, step: Step) -> None:
        """Move ``step.parameters``, and accumulate anything else in ``step.memory``."""
        step.descend(step.gradient)
