"""SGD and Adam on a parameter vector, or on a stack of them whose jobs stop at different steps."""

import torch
from torch import Tensor

from fluqlite.engine.training.local import LocalTraining

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


def new_state(local: LocalTraining, parameters: Tensor) -> dict[str, Tensor]:
    """Return the state of an optimiser that has taken no step."""
    if local.optimizer == "sgd":
        return {"velocity": torch.zeros_like(parameters)} if local.momentum else {}
    return {
        "mean": torch.zeros_like(parameters),
        "square": torch.zeros_like(parameters),
        # One minus the weight that the two averages have gathered, for the bias correction.
        "unfilled": parameters.new_ones((*parameters.shape[:-1], 2), dtype=torch.float64),
    }


class Optimizer:
    """Steps ``parameters`` in place, keeping what it needs in ``state``."""

    def __init__(
        self, local: LocalTraining, lr: float, parameters: Tensor, state: dict[str, Tensor]
    ) -> None:
        self._local, self._lr, self._parameters, self._state = local, lr, parameters, state
        if local.optimizer == "adam":
            self._betas = state["unfilled"].new_tensor(_BETAS)

    def descend(self, gradient: Tensor) -> None:
        """Take one step against ``gradient``, which is left unchanged."""
        local, parameters = self._local, self._parameters
        if local.weight_decay:
            gradient = gradient.add(parameters, alpha=local.weight_decay)
        if local.optimizer == "adam":
            self._adam(gradient)
            return
        if local.momentum:
            velocity = self._state["velocity"]
            gradient = torch.add(gradient, velocity, alpha=local.momentum, out=velocity)
        parameters.add_(gradient, alpha=-self._lr)

    def _adam(self, gradient: Tensor) -> None:
        mean, square, unfilled = (self._state[name] for name in ("mean", "square", "unfilled"))
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient * gradient, 1 - _BETAS[1])
        mean_weight, square_weight = (1 - unfilled.mul_(self._betas)).float().split(1, dim=-1)
        scale = (square / square_weight).sqrt_().add_(_EPSILON).mul_(mean_weight)
        self._parameters.addcdiv_(mean, scale, value=-self._lr)
