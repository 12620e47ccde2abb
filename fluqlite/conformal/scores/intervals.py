"""Scores for regression, whose sets are intervals."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fluqlite.conformal.scores.base import Cases, Score, Scored
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.prediction import Prediction
from fluqlite.settings import register


class _IntervalScore(Score):
    """How far the truth lies outside a first interval, which the threshold then widens."""

    task = "regression"

    @abstractmethod
    def ends(self, prediction: Prediction) -> np.ndarray:
        """The first intervals, shaped (rows, 2)."""

    def truth(self, cases: Cases, rows: Rows) -> Scored:
        low, high = self.ends(cases.prediction).T
        return Scored(np.maximum(low - rows.y, rows.y - high), rows)

    def predict(self, cases: Cases, thresholds: np.ndarray) -> Prediction:
        ends = self.ends(cases.prediction)
        # Without this, rounding could shut out a value whose score ties with the threshold.
        slack = 4 * np.finfo(np.float64).eps * (np.abs(ends) + np.abs(thresholds))
        return replace(cases.prediction, intervals=ends + (thresholds + slack) * [-1, 1])

    def promise(self, level: str) -> str:
        return f"{level} of intervals hold the true value"


@register
@dataclass(frozen=True)
class AbsoluteResidual(_IntervalScore):
    r"""The size of the error (Lei et al. 2018). Intervals are :math:`f(x) \pm \hat q`.

    .. math:: s(x, y) = |y - f(x)|
    """

    def ends(self, prediction: Prediction) -> np.ndarray:
        assert prediction.mean is not None
        return np.column_stack([prediction.mean, prediction.mean]).astype(np.float64)

    def bounds(self, schema: Schema) -> tuple[float, float]:
        return 0, np.inf


@register
@dataclass(frozen=True)
class CQR(_IntervalScore):
    r"""Conformalized quantile regression (Romano et al. 2019), for a model that gives intervals.

    .. math:: s(x, y) = \max(\mathrm{low}(x) - y,\; y - \mathrm{high}(x))

    Both ends move out by :math:`\hat q`, or in if that is negative. If they cross, the interval
    is empty, and is returned with its lower end above its upper one.
    """

    def ends(self, prediction: Prediction) -> np.ndarray:
        if prediction.intervals is None:
            raise ValueError(
                "CQR needs a model that predicts intervals. Train with "
                "fq.conformal.QuantileRegression(), or give arrays of (low, high) ends."
            )
        return prediction.intervals.astype(np.float64)
