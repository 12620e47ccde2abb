"""Scores of how unfamiliar a row is, read from a model's prediction. Higher is less familiar."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logsumexp

from fluqlite.data.preprocessing import MIN_PATIENTS
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Task
from fluqlite.engine.calibration import Inputs
from fluqlite.engine.messages import Message
from fluqlite.engine.method import ALL_TASKS
from fluqlite.engine.prediction import Prediction, entropy
from fluqlite.engine.query import Query
from fluqlite.engine.site import Site
from fluqlite.settings import register


@dataclass(frozen=True)
class OODScore(ABC):
    """A frozen dataclass of settings that gives each row one number, for :class:`OODGate`."""

    tasks: ClassVar[tuple[Task, ...]] = ("classification",)

    async def fit(self, query: Query) -> Message:
        """Ask the sites for whatever :meth:`of` needs."""
        return {}

    @abstractmethod
    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        """Return each row's score."""

    def check(self, task: Task) -> None:
        """Raise if the score is not defined for this task."""
        if task not in self.tasks:
            name = type(self).__name__
            raise ValueError(f"{name} supports {' and '.join(self.tasks)}, not {task}.")

    def _need(self, values: np.ndarray | None, what: str) -> np.ndarray:
        if values is None:
            raise ValueError(f"{type(self).__name__} needs a model that predicts {what}.")
        return values


def seen_at(site: Site, rows: Rows) -> tuple[Prediction, Inputs]:
    """What a score is given, for some of a site's own rows."""
    return site.predict(rows), Inputs(rows.x, *site.model())


@register
@dataclass(frozen=True)
class MaxProbability(OODScore):
    r""":math:`1 - \max_y p(y \mid x)` (Hendrycks and Gimpel 2017)."""

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        return np.sort(prediction.probs, axis=1)[:, :-1].sum(axis=1)  # exact near 0


@register
@dataclass(frozen=True)
class Entropy(OODScore):
    r""":math:`-\sum_y p(y \mid x) \log p(y \mid x)`."""

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        return entropy(prediction.probs)


@register
@dataclass(frozen=True)
class MutualInformation(OODScore):
    """The prediction's ``epistemic`` part: how much its members disagree.

    In regression that is the variance of their means.
    """

    tasks = ("classification", "regression")

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        return self._need(prediction.epistemic, "an epistemic part, such as an ensemble")


@register
@dataclass(frozen=True)
class Energy(OODScore):
    r""":math:`-\log \sum_y e^{z_y}` for the logits :math:`z` (Liu et al. 2020)."""

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        return -logsumexp(self._need(prediction.logits, "logits; try Entropy()"), axis=1)


@register
@dataclass(frozen=True)
class OwnScore(OODScore):
    """The ``ood_score`` of a method that has its own, such as a density."""

    tasks = ALL_TASKS

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        return self._need(prediction.ood_score, "its own ood_score")


@register
@dataclass(frozen=True)
class Combined(OODScore):
    r"""A soft maximum of several scores, so that a row is unfamiliar if any one of them says so.

    .. math:: s = \log \sum_j \exp \frac{s_j - \mu_j}{\sigma_j}

    Each score's mean :math:`\mu_j` and standard deviation :math:`\sigma_j` are those of the
    validation rows, at sites with at least five validation patients.

    Args:
        scores: The scores, such as ``(Energy(), InputDistance())``.
    """

    scores: tuple[OODScore, ...]
    tasks = ALL_TASKS

    def __post_init__(self) -> None:
        listed = tuple(self.scores) if isinstance(self.scores, list | tuple) else ()
        if not listed or not all(isinstance(score, OODScore) for score in listed):
            raise TypeError(f"scores must be a tuple of OOD scores, not {self.scores!r}.")
        object.__setattr__(self, "scores", listed)

    def check(self, task: Task) -> None:
        for score in self.scores:
            score.check(task)

    async def fit(self, query: Query) -> Message:
        state = {str(number): await score.fit(query) for number, score in enumerate(self.scores)}
        replies = (await query.ask(self.moments, state)).values()
        rows = max(sum(reply["rows"] for reply in replies), 1)
        mean, square = np.sum([reply["sums"] for reply in replies], axis=0) / rows
        spread = np.sqrt((square - mean**2).clip(0))
        return state | {"mean": mean, "spread": np.where(spread > 1e-7 * abs(mean), spread, 1)}

    def moments(self, site: Site, state: Message) -> Message:
        """Site part: the sum and sum of squares of each score over its validation rows."""
        rows = site.rows("validation")
        if rows.patients < MIN_PATIENTS:
            return {"rows": 0, "sums": np.zeros((2, len(self.scores)))}
        scores = self._each(state, *seen_at(site, rows))
        return {"rows": len(rows), "sums": np.array([scores.sum(axis=0), (scores**2).sum(axis=0)])}

    def of(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        standard = (self._each(state, prediction, inputs) - state["mean"]) / state["spread"]
        return np.logaddexp.reduce(standard, axis=1)

    def _each(self, state: Message, prediction: Prediction, inputs: Inputs) -> np.ndarray:
        each = [score.of(state[str(n)], prediction, inputs) for n, score in enumerate(self.scores)]
        return np.column_stack(each)
