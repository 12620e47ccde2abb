"""What every score does: rate the true labels, and turn thresholds into sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema, Task
from fluqlite.engine.messages import Message
from fluqlite.engine.prediction import Prediction
from fluqlite.engine.query import Query
from fluqlite.metrics.tally import Tally, tally


@dataclass(frozen=True, eq=False)
class Cases:
    """All that a score may know about some rows, which is the same in calibration and in use.

    Attributes:
        prediction: The model's answer for them.
        x: Their raw inputs.
        features: Returns what the model's last layer sees of them.
        state: Holds what :meth:`Score.prepare` returned.
    """

    prediction: Prediction
    x: np.ndarray
    features: Callable[[], np.ndarray]
    state: Message


@dataclass(frozen=True, eq=False)
class Scored:
    """The scores of true labels. Each patient counts once, if need be spread over many scores.

    Attributes:
        values: The scores.
        rows: The rows that they come from.
        row: Each score's row, unless there is one score per row.
        shares: Each score's share of its patient, unless that is 1.
    """

    values: np.ndarray
    rows: Rows
    row: np.ndarray | None = None
    shares: np.ndarray | None = None

    def weights(self, of_rows: np.ndarray) -> np.ndarray:
        """Each score's weight, given one for each row."""
        return of_rows if self.shares is None else of_rows[self.row] * self.shares

    def one_per_patient(self, rng: np.random.Generator) -> np.ndarray:
        """One score of each patient, chosen at random."""
        if self.row is None:
            return self.values
        return Rows(self.values, self.values, self.rows.patient[self.row]).one_per_patient(rng).y


class Score(ABC):
    """A frozen dataclass of settings that says how badly a label fits a row.

    Attributes:
        task: The task that it is for.
        whole_patients: Whether it takes all of a patient's rows, not one chosen at random.
    """

    task: ClassVar[Task]
    whole_patients: ClassVar[bool] = False

    async def prepare(self, query: Query) -> Message:
        """Return what the score needs from the sites. It must not come from calibration rows."""
        return {}

    @abstractmethod
    def truth(self, cases: Cases, rows: Rows) -> Scored:
        """Score the true labels of ``rows``, which ``cases`` describes."""

    @abstractmethod
    def predict(self, cases: Cases, thresholds: np.ndarray) -> Prediction:
        """Add the labels that score at most ``thresholds``, which broadcast to (rows, classes)."""

    @abstractmethod
    def promise(self, level: str) -> str:
        """What coverage at this level means, as the start of a sentence."""

    def bounds(self, schema: Schema) -> tuple[float, float]:
        """The lowest and highest possible score."""
        return -np.inf, np.inf

    def tally(self, scores: np.ndarray, exact: bool, weights: np.ndarray | None = None) -> Tally:
        """Count scores, rounded up to a grid unless ``exact``."""
        return tally(scores, exact, weights)
