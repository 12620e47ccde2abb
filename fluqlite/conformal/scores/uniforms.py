"""A random number for each row that depends on nothing but the row and a seed."""

import math
from functools import lru_cache

import numpy as np

from fluqlite.randomness import stream


@lru_cache(maxsize=8)
def _keys(seed: int, width: int) -> np.ndarray:
    return stream(seed, "row hash").integers(0, 2**64, width + 1, np.uint64)


def row_uniforms(x: np.ndarray, seed: int) -> np.ndarray:
    """Hash each row's values, in single precision, to a number in [0, 1).

    A score that uses these is a fixed function of the row. Calibration and test scores therefore
    stay exchangeable, and a patient gets the same set in any call, process or order.
    """
    with np.errstate(over="ignore"):
        values = x.reshape(len(x), math.prod(x.shape[1:])).astype(np.float32, order="C")
    # Negative zero and NaN each have several bit patterns.
    values += 0
    values[np.isnan(values)] = np.inf
    keys = _keys(seed, values.shape[1])
    mixed = values.view(np.uint32).astype(np.uint64) @ keys[1:] + keys[0]
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return (mixed >> np.uint64(11)) * 2.0**-53
