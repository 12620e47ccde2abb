"""Nonconformity scores: how badly a class fits a row."""

import numpy as np


def lac(probs: np.ndarray) -> np.ndarray:
    """The least ambiguous classifier's score (Sadinle et al. 2019): ``1 - p`` for every class."""
    return 1 - probs
