"""Small update rules: descent under a Gaussian prior, and the averaging of iterates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fluqlite.bayes.gaussian import Gaussian
from fluqlite.engine.training.rules import Rule, Step


@dataclass(frozen=True)
class UnderPrior(Rule):
    """Descends to the mode of a likelihood times a Gaussian prior. Give the job the :meth:`memory`.

    Steps are shortened where the prior is narrow, which keeps them stable and moves no optimum.
    """

    @staticmethod
    def memory(prior: Gaussian, rows: float, lr: float) -> dict[str, Tensor]:
        """The memory of a job whose likelihood counts ``rows`` rows against the prior."""
        per_row = prior ** (1 / rows)
        return per_row.message() | {"shortening": 1 / (1 + lr * per_row.precision)}

    def update(self, step: Step) -> None:
        gradient = step.gradient.addcmul_(step.memory["precision"], step.parameters)
        step.descend(gradient.sub_(step.memory["shift"]).mul_(step.memory["shortening"]))


@dataclass(frozen=True)
class Averaged(Rule):
    """Plain descent that keeps the mean of the iterates after ``skip`` steps.

    Give the job the :meth:`memory`; the mean comes back in its entry ``"mean"``.
    """

    skip: int = 0

    @staticmethod
    def memory(size: int) -> dict[str, Tensor]:
        """The memory of a job that trains ``size`` numbers."""
        return {"mean": torch.zeros(size)}

    def update(self, step: Step) -> None:
        step.descend(step.gradient)
        if step.index >= self.skip:
            step.memory["mean"].lerp_(step.parameters, 1 / (step.index + 1 - self.skip))
