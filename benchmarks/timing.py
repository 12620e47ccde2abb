"""Times rivals in turn, so that a machine's changing load falls on all of them."""

import math
import time
from collections.abc import Callable, Mapping


def best_seconds(rivals: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Return each rival's shortest time over ``repeats`` turns."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(repeats):
        for name, work in rivals.items():
            start = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
