"""The score that turns a conformal threshold into control of the missed share of a lesion."""

from dataclasses import dataclass, replace

import numpy as np

from fluqlite.conformal.scores.base import Cases, Score, Scored
from fluqlite.data.rows import Rows
from fluqlite.data.schema import Schema
from fluqlite.engine.prediction import Prediction
from fluqlite.settings import register


@register
@dataclass(frozen=True)
class MissedPixels(Score):
    r"""Scores each true foreground pixel by :math:`1 - p`, with an equal share of its patient.

    The weight above a threshold is then the sum over patients of the share of their foreground,
    across all their slices, that the outline :math:`\{1 - p \le \hat q\}` misses. Patients with no
    foreground are left out, so that they cannot dilute that share.
    """

    task = "segmentation"
    whole_patients = True

    def truth(self, cases: Cases, rows: Rows) -> Scored:
        pixels = np.nonzero(rows.y)
        patient = rows.patient[pixels[0]]
        values = 1 - cases.prediction.probs[pixels].astype(np.float64)
        return Scored(values, rows, pixels[0], 1 / np.bincount(patient)[patient])

    def predict(self, cases: Cases, thresholds: np.ndarray) -> Prediction:
        scores = 1 - cases.prediction.probs.astype(np.float64)
        return replace(cases.prediction, sets=scores <= thresholds.reshape(-1, 1, 1))

    def promise(self, level: str) -> str:
        return f"{level} of a patient's lesion lies inside the outline"

    def bounds(self, schema: Schema) -> tuple[float, float]:
        return 0, 1
