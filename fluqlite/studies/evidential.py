"""Single-pass models on blood cells: ``python -m fluqlite.studies.evidential``.

Every method has its default settings and local training, but larger batches. Each of the eight
seeds leaves out another cell type, and test rows are scored.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

import fluqlite as fq
from fluqlite import evidential
from fluqlite.data.splits import SPLITS, SiteData
from fluqlite.studies.cells import MODEL, SKEWED, SPLIT, blood, halved, scores
from fluqlite.studies.store import run_cells

_COMMAND = "python -m fluqlite.studies.evidential"

ROUNDS = 30
CLINIC = "clinic"
ALIKE: dict[str, Any] = {"sites": 3, **SPLIT}
METHODS = {
    "FedAvg": fq.FedAvg(),
    "global ensemble": fq.ensembles.GlobalEnsemble(),
    "EDL": evidential.EDL(),
    "PostNet": evidential.PostNet(),
    "NatPN": evidential.NatPN(),
    "FedPN": evidential.FedPN(),
    "SNGP": evidential.SNGP(),
    "DUQ": evidential.DUQ(),
}


def train(federation: fq.Federation, method: fq.Method, seed: int, rounds: int = ROUNDS) -> fq.Run:
    """Train with the method's own local settings, in batches of 64."""
    usual = method.default_training(federation.schema, federation.sizes()["train"].sum())
    local = replace(usual, batch_size=64)
    return fq.train(federation, method, model=MODEL, local=local, rounds=rounds, seed=seed)


def with_local_threshold(run: fq.Run, shift: float) -> fq.Run:
    """Return a run of FedPN in which every site's threshold is higher by ``shift``."""
    personal = {
        name: {"own": state["own"] | {"threshold": state["own"]["threshold"] + shift}}
        for name, state in run.fitted.personal.items()
    }
    return replace(run, fitted=replace(run.fitted, personal=personal))


def with_clinic(federation: fq.Federation, seed: int) -> fq.Federation:
    """Return the federation in which the first site, now the clinic, has three random classes."""
    first, *others = federation.sites
    kept = np.random.default_rng(seed).choice(federation.schema.outputs, 3, replace=False)
    splits = (federation[first][split] for split in SPLITS)
    clinic = SiteData(*(rows.take(np.isin(rows.y, kept)) for rows in splits))
    return replace(federation, sites={CLINIC: clinic} | {name: federation[name] for name in others})


def switching(run: fq.Run, federation: fq.Federation, unseen: SiteData) -> pd.DataFrame:
    """FedPN's routes at the clinic for three kinds of test rows, and each head's accuracy.

    Accuracy counts every row, also one on which FedPN abstains.
    """
    everyone, table = federation.pooled("test"), {}
    is_own = np.isin(everyone.y, federation[CLINIC].train.y)
    kinds = {"own types": everyone.take(is_own), "types it lacks": everyone.take(~is_own)}
    for kind, rows in (kinds | {"unseen type": unseen.test}).items():
        route = evidential.routes(run, rows.x, CLINIC)
        table[kind] = {way: np.mean(route == way) for way in ("local", "global", "abstain")}
    for who, shift in {"own head": np.inf, "global head": -np.inf, "FedPN": 0}.items():
        model = with_local_threshold(run, shift)
        for kind, rows in kinds.items():
            table[kind][who] = np.mean(model.predict(rows.x, CLINIC).labels == rows.y)
    return pd.DataFrame(table).T.rename_axis("cells")


@lru_cache(1)
def _data(seed: int, alike: bool) -> tuple[fq.Federation, SiteData]:
    federation = fq.datasets.load(blood(), seed=seed, **(ALIKE if alike else SKEWED))
    return fq.sources.hold_out_class(halved(federation), seed)


def _compare(seed: int, method: str) -> pd.DataFrame:
    federation, unseen = _data(seed, False)
    run = train(federation, METHODS[method], seed)
    row = scores(run, federation.pooled("test"), unseen.test).to_frame().T
    return row.assign(data=federation.name)


def _switch(seed: int) -> pd.DataFrame:
    federation, unseen = _data(seed, True)
    federation = with_clinic(federation, seed)
    table = switching(train(federation, METHODS["FedPN"], seed), federation, unseen)
    return table.reset_index().assign(data=federation.name)


def main() -> None:
    """Run what the stored results lack."""
    run_cells("fedpn_switching", _COMMAND, [{"seed": seed} for seed in range(8)], _switch)
    cells = [{"seed": seed, "method": method} for seed in range(8) for method in METHODS]
    run_cells("single_pass", _COMMAND, cells, _compare)


if __name__ == "__main__":
    main()
