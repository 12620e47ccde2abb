"""Checks of numeric arguments, with errors that name the argument."""

import math
from numbers import Integral, Real


def whole_number(name: str, value: object, least: int = 1) -> None:
    """Raise unless ``value`` is an integer of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def in_range(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    below: float = math.inf,
    most: float = math.inf,
) -> None:
    """Raise unless ``value`` is a finite number within the given bounds."""
    if isinstance(value, Real) and above < float(value) < below and least <= float(value) <= most:
        return
    bounds = {"above": above, "at least": least, "below": below, "at most": most}
    wanted = " and ".join(f"{word} {end:g}" for word, end in bounds.items() if math.isfinite(end))
    raise ValueError(f"{name} must be a number {wanted}, not {value!r}.")
