"""The one type that every predictor returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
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
        sets: Whether each class is in the prediction set, as booleans (rows, classes).
        intervals: The lower and upper end of each prediction interval (rows, 2).
        ood_score: Per row; higher is less familiar.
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

    @classmethod
    def from_logits(cls, logits: Any) -> "Prediction":
        """Class probabilities from logits: (rows, classes), or (rows,) or (rows, 1) if binary."""
        scores = class_logits(torch.as_tensor(logits, dtype=torch.float64))
        # With the classes on the first axis, the softmax runs along contiguous rows.
        probs = scores.T.contiguous().softmax(0).T.contiguous()
        return cls(probs=probs.numpy(), logits=scores.numpy())

    @classmethod
    def from_outputs(cls, outputs: Tensor, task: Task) -> "Prediction":
        """Read a network's outputs in the usual way for the task."""
        if task == "classification":
            return cls.from_logits(outputs)
        if task == "regression":
            return cls(mean=outputs.double().reshape(-1).numpy())
        return cls(probs=outputs.sigmoid().reshape(-1, *outputs.shape[-2:]).numpy())

    @classmethod
    def average(cls, members: "list[Prediction]") -> "Prediction":
        """The mean of several predictions, which are kept as its samples."""
        field = "mean" if members[0].probs is None else "probs"
        samples = np.stack([getattr(member, field) for member in members])
        return cls(samples=samples, **{field: samples.mean(axis=0)})

    @property
    def log_probs(self) -> np.ndarray:
        """The logarithm of ``probs``, finite even where a probability rounds to 0."""
        if self.logits is not None:
            return torch.from_numpy(self.logits).log_softmax(1).numpy()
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
