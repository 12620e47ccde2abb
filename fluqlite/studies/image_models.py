"""The trained image models that the calibration and OOD studies share.

Each study takes an optional folder, in which it keeps the models between runs.
"""

from pathlib import Path

import fluqlite as fq
from fluqlite.studies.cells import blood

BLOOD = blood()
ROUNDS = 30


def skewed(dataset: str, seed: int) -> fq.Federation:
    """Ten sites with unequal mixes of classes."""
    return fq.datasets.load(dataset, sites=10, partition=fq.Dirichlet(0.5), seed=seed)


def trained(
    federation: fq.Federation,
    method: fq.Method,
    seed: int,
    folder: Path | None,
    rounds: int = ROUNDS,
    held_out: int | None = None,
) -> fq.Run:
    """The default network under default training, from the folder if it is there."""
    name = f"{federation.name}-{method.about.name}-{rounds}-{seed}-{held_out}"
    if folder and (folder / name).exists():
        saved = fq.load(folder / name)
        assert isinstance(saved, fq.Run)
        return saved
    run = fq.train(federation, method, rounds=rounds, seed=seed, progress=False)
    if folder:
        run.save(folder / name)
    return run
