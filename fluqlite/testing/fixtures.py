"""Small generated federations with marked rows."""

import numpy as np

from fluqlite.data.federation import Federation
from fluqlite.data.schema import Task
from fluqlite.data.splits import SPLITS

MARKER = float(np.float32(2.7182817))
"""Planted in one row of each split of the first site."""

MARKED_ID = 987654321
_ROWS = {"north": 150, "south": 97, "west": 71}


def small_federation(task: Task = "classification", seed: int = 0) -> Federation:
    """Return three unequal sites with shifted inputs, repeat patients and public rows."""
    rng = np.random.default_rng(seed)
    sites, ids = {}, {}
    for shift, (name, rows) in enumerate(_ROWS.items()):
        if task == "segmentation":
            x = rng.normal(shift / 4, 1, (rows // 2, 8, 8))
            y: np.ndarray = x > 1
        else:
            x = rng.normal(shift / 4, 1, (rows, 4))
            signal = x[:, 0] - x[:, 1] + rng.normal(0, 0.5, rows)
            y = signal if task == "regression" else np.digitize(signal, [-0.6, 0.6])
        sites[name], ids[name] = (x, y), np.arange(len(y)) * 9 // 10
    federation = Federation.from_arrays(sites, ids, public=0.15, seed=seed, task=task)
    for number, split in enumerate(SPLITS):
        marked = federation["north"][split]
        marked.x[0].flat[0] = MARKER
        assert marked.ids is not None
        marked.ids[marked.ids == marked.ids[0]] = MARKED_ID + number
    return federation
