"""Scores for classification: LAC, and the three that look at the order of the classes."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fluqlite.checks import in_range, whole_number
from fluqlite.conformal.scores.base import Cases, Score, Scored
from fluqlite.conformal.scores.uniforms import row_uniforms
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.prediction import Prediction
from fluqlite.metrics.tally import Tally, round_up, tally
from fluqlite.settings import register

_BLOCK = 2**15  # numbers at a time, so that intermediate arrays stay in the cache
_FEW_CLASSES = 40  # up to here, comparing all pairs of classes beats sorting them


def lac(probs: np.ndarray) -> np.ndarray:
    """The least ambiguous classifier's score (Sadinle et al. 2019): ``1 - p`` for every class."""
    return 1 - probs


class ClassScore(Score):
    """A score for every class of every row. A subclass needs only ``__call__``."""

    task = "classification"

    @abstractmethod
    def __call__(self, probs: np.ndarray, u: Any = 0.0) -> np.ndarray:
        """Return scores shaped like ``probs``, given a number in [0, 1] for each row or for all."""

    def uniforms(self, x: np.ndarray) -> Any:
        """The ``u`` of these raw rows."""
        return 0.0

    def blocks(self, cases: Cases) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a few rows at a time, with the scores of all their classes."""
        probs = cases.prediction.probs
        step = max(_BLOCK // max(probs.shape[1], math.prod(cases.x.shape[1:])), 64)
        for start in range(0, len(probs), step):
            block = slice(start, start + step)
            yield block, self(np.asarray(probs[block], np.float64), self.uniforms(cases.x[block]))

    def truth(self, cases: Cases, rows: Rows) -> Scored:
        values = np.empty(len(rows))
        for block, scores in self.blocks(cases):
            values[block] = scores[np.arange(len(scores)), rows.y[block]]
        return Scored(values, rows)

    def predict(self, cases: Cases, thresholds: np.ndarray) -> Prediction:
        sets = np.empty(cases.prediction.probs.shape, bool)
        limits = np.broadcast_to(thresholds, sets.shape)
        for block, scores in self.blocks(cases):
            np.less_equal(scores, limits[block], out=sets[block])
        return replace(cases.prediction, sets=sets)

    def promise(self, level: str) -> str:
        return f"{level} of sets hold the true class"


@register
@dataclass(frozen=True)
class LAC(ClassScore):
    r"""The least ambiguous classifier (Sadinle et al. 2019), whose sets are smallest on average.

    .. math:: s(x, y) = 1 - p(y \mid x)
    """

    def __call__(self, probs: np.ndarray, u: Any = 0.0) -> np.ndarray:
        return lac(probs)

    def truth(self, cases: Cases, rows: Rows) -> Scored:
        probs = cases.prediction.probs
        own = probs.take(np.arange(0, probs.size, probs.shape[1]) + rows.y)
        return Scored(lac(own.astype(np.float64, copy=False)), rows)

    def bounds(self, schema: Schema) -> tuple[float, float]:
        return 0, 1


def _ahead(probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The total probability and the number of the classes that are placed before each class.

    More probable classes come first, and of two equals the one with the lower number.
    """
    classes = probs.shape[1]
    if classes > _FEW_CLASSES:
        order = np.argsort(-probs, axis=1, kind="stable")
        running = np.zeros(probs.shape)
        np.cumsum(np.take_along_axis(probs, order[:, :-1], 1), axis=1, out=running[:, 1:])
        places = np.empty_like(order)
        np.put_along_axis(places, order, np.arange(classes), 1)
        return np.take_along_axis(running, places, 1), places
    columns = np.ascontiguousarray(probs.T)
    mass, count = np.zeros(columns.shape), np.zeros(columns.shape, np.int8)
    is_ahead = np.empty(columns.shape, bool)
    for number, column in enumerate(columns):
        np.greater(column, columns[: number + 1], out=is_ahead[: number + 1])
        np.greater_equal(column, columns[number + 1 :], out=is_ahead[number + 1 :])
        mass += is_ahead * column
        count += is_ahead.view(np.int8)
    return mass.T, count.T


@register
@dataclass(frozen=True, kw_only=True)
class APS(ClassScore):
    r"""Adaptive prediction sets (Romano et al. 2020), which grow more for hard cases.

    .. math:: s(x, y) = \rho(y) + u\, p(y \mid x)

    :math:`\rho(y)` is the total probability of the classes that are placed before :math:`y`.

    Args:
        randomized: Whether :math:`u` is uniform on [0, 1]. It is a hash of the row's inputs, so the
            same patient always gets the same set. Otherwise it is 0: the set then runs up to and
            including the class that crosses the threshold, and is never empty.
        seed: Chooses the hash.
    """

    randomized: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        whole_number("seed", self.seed, least=0)

    def __call__(self, probs: np.ndarray, u: Any = 0.0) -> np.ndarray:
        return _ahead(probs)[0] + np.reshape(u, (-1, 1)) * probs

    def uniforms(self, x: np.ndarray) -> Any:
        return row_uniforms(x, self.seed) if self.randomized else 0.0

    def bounds(self, schema: Schema) -> tuple[float, float]:
        return 0, 1


@dataclass(frozen=True)
class _Penalized(APS):
    """A score that rises by ``penalty`` with each place in the order of the classes."""

    penalty: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        in_range("penalty", self.penalty, least=0)

    def bounds(self, schema: Schema) -> tuple[float, float]:
        return 0, 1 + self.penalty * len(schema.classes)

    def tally(self, scores: np.ndarray, exact: bool, weights: np.ndarray | None = None) -> Tally:
        if exact or not self.penalty:
            return tally(scores, exact, weights)
        # A confident model's scores crowd at 1 plus each multiple of the penalty, so the grid is
        # made as fine there as it is at 0.
        crowd = 1 + self.penalty * np.rint((scores - 1) / self.penalty).clip(0)
        nearby = np.maximum(crowd + round_up(scores - crowd), scores)
        return tally(np.minimum(nearby, round_up(scores)), True, weights)


@register
@dataclass(frozen=True)
class RAPS(_Penalized):
    r"""APS with a penalty that keeps unlikely classes out (Angelopoulos et al. 2021).

    .. math:: s(x, y) = \rho(y) + u\, p(y \mid x) + \lambda \max(0,\; o(y) - k)

    :math:`o(y)` is the place of :math:`y`, from 1 for the most probable class.

    Args:
        penalty: :math:`\lambda`.
        free_places: :math:`k`, the number of classes that pay no penalty.
    """

    penalty: float = 0.01
    free_places: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("free_places", self.free_places, least=0)

    def __call__(self, probs: np.ndarray, u: Any = 0.0) -> np.ndarray:
        mass, count = _ahead(probs)
        excess = np.maximum(count.astype(np.float64) + 1 - self.free_places, 0)
        return mass + np.reshape(u, (-1, 1)) * probs + self.penalty * excess


@register
@dataclass(frozen=True)
class SAPS(_Penalized):
    r"""Sorted APS (Huang et al. 2023), which trusts only the top probability and the order.

    .. math::
        s(x, y) = \begin{cases} u\, p_{\max} & o(y) = 1 \\
        p_{\max} + (o(y) - 2 + u)\, \lambda & o(y) > 1 \end{cases}

    Args:
        penalty: :math:`\lambda`, the cost of each further place.
    """

    penalty: float = 0.2

    def __call__(self, probs: np.ndarray, u: Any = 0.0) -> np.ndarray:
        count, top, u = _ahead(probs)[1], probs.max(axis=1, keepdims=True), np.reshape(u, (-1, 1))
        return np.where(count == 0, u * top, top + (count - 1 + u) * self.penalty)
