"""The one type that every predictor returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import entr, log_softmax, softmax
from torch import Tensor

from fluqlite.data.schema import Task
from fluqlite.engine.training.losses import class_logits


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for some rows, as NumPy arrays. What a method lacks is ``None``.

    Attributes:
        probs: Class probabilities (rows, classes), or foreground ones (rows, height, width).
        logits: Scores whose softmax is ``probs``, for a classifier that has them.
        mean: The predicted number (rows,), for regression.
        std: Its predictive standard deviation.
        samples: ``probs`` or ``mean`` under each member or draw, along a new first axis.
        aleatoric: Per row, the uncertainty that more data would not remove.
        epistemic: Per row, the uncertainty that it would.
        sets: Whether each class, or each pixel, is in the prediction set; shaped like ``probs``.
        intervals: The lower and upper end of each prediction interval (rows, 2).
        ood_score: Per row; higher is less familiar.
        unfamiliar: Per row, whether an OOD gate flagged it.
    """

    probs: np.ndarray = None  # type: ignore[assignment]
    logits: np.ndarray | None = None
    mean: np.ndarray | None = None
    std: np.ndarray | None = None
    samples: np.ndarray | None = None
    aleatoric: np.ndarray | None = None
    epistemic: np.ndarray | None = None
    sets: np.ndarray | None = None
    intervals: np.ndarray | None = None
    ood_score: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None

    @classmethod
    def from_logits(cls, logits: Any) -> "Prediction":
        """Class probabilities from logits: (rows, classes), or (rows,) or (rows, 1) if binary."""
        scores = class_logits(torch.as_tensor(logits, dtype=torch.float64))
        return cls(probs=_over_classes(softmax, scores.numpy()), logits=scores.numpy())

    @classmethod
    def from_outputs(cls, outputs: Tensor, task: Task) -> "Prediction":
        """Read a network's outputs in the usual way for the task."""
        if task == "classification":
            return cls.from_logits(outputs)
        if task == "regression":
            return cls(mean=outputs.double().reshape(-1).numpy())
        return cls(probs=outputs.sigmoid().reshape(-1, *outputs.shape[-2:]).numpy())

    @classmethod
    def from_samples(cls, samples: np.ndarray, task: Task, noise: Any = None) -> "Prediction":
        """The mean of members' or draws' predictions, with the uncertainty split in two.

        For probabilities the parts are the mean entropy and the mutual information, in nats. For
        regression they are variances: the mean of ``noise``, if given, and that of the samples.
        """
        centre = samples.mean(axis=0)
        if task != "regression":
            aleatoric = entropy(samples, task).mean(axis=0)
            epistemic = np.maximum(entropy(centre, task) - aleatoric, 0)
            return cls(probs=centre, samples=samples, aleatoric=aleatoric, epistemic=epistemic)
        spread = cls(mean=centre, samples=samples, epistemic=samples.var(axis=0))
        if noise is None:
            return spread
        aleatoric = np.broadcast_to(noise, samples.shape).mean(axis=0)
        return replace(spread, aleatoric=aleatoric, std=np.sqrt(aleatoric + spread.epistemic))

    @classmethod
    def from_member_outputs(cls, outputs: Tensor, task: Task, noise: Any = None) -> "Prediction":
        """:meth:`from_samples` for what ``Network.outputs_of`` returns."""
        flat = cls.from_outputs(outputs.flatten(0, 1), task)
        values = flat.probs if flat.mean is None else flat.mean
        return cls.from_samples(values.reshape(outputs.shape[:2] + values.shape[1:]), task, noise)

    @property
    def log_probs(self) -> np.ndarray:
        """The logarithm of ``probs``, finite even where a probability rounds to 0."""
        if self.logits is not None:
            return _over_classes(log_softmax, self.logits)
        return np.log(np.maximum(self.probs, np.finfo(np.float64).eps))

    @property
    def labels(self) -> np.ndarray:
        """The most probable class of each row, or the mask of pixels more likely than not."""
        if self.probs is None:
            raise ValueError("A regression has no labels. Use .mean.")
        return self.probs.argmax(axis=1) if self.probs.ndim == 2 else self.probs >= 0.5

    def __repr__(self) -> str:
        parts = [f"{name}: {part.shape}" for name, part in vars(self).items() if part is not None]
        return f"Prediction({', '.join(parts)})"


def entropy(probs: np.ndarray, task: Task = "classification") -> np.ndarray:
    """The entropy in nats of each row's class probabilities, or of each pixel of a mask."""
    return entr(probs) + entr(1 - probs) if task == "segmentation" else entr(probs).sum(axis=-1)


def _over_classes(function: Callable[..., np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Reductions over a few classes are many times faster with the classes on the first axis."""
    return np.ascontiguousarray(function(np.ascontiguousarray(scores.T), axis=0).T)
