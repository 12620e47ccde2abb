"""Ensembles within three budgets: ``python -m fluqlite.studies.ensembles``.

Nothing is tuned per method: all get one model and one learning rate. Each of the eight seeds
leaves out another cell type, and test rows are scored.
"""

from dataclasses import replace
from functools import lru_cache

import pandas as pd

import fluqlite as fq
from fluqlite import ensembles
from fluqlite.data.splits import SiteData
from fluqlite.studies.cells import MODEL, SKEWED, blood, halved, scores
from fluqlite.studies.store import run_cells

MEMBERS, ROUNDS = 4, 60
LOCAL = fq.LocalTraining(lr=0.02, weight_decay=1e-3)
METHODS = {
    "FedAvg": fq.FedAvg(),
    "global ensemble": ensembles.GlobalEnsemble(MEMBERS),
    "Fed-ensemble": ensembles.FedEnsemble(MEMBERS),
    "local ensemble": ensembles.LocalEnsemble(),
    "coordinators": ensembles.SeveralCoordinators(MEMBERS),
    "MC dropout": ensembles.MCDropout(),
    "SWAG": ensembles.SWAG(),
    "FUALA": ensembles.FUALA(),
    "uncertainty-weighted": ensembles.UncertaintyWeighted(),
    "distilled": ensembles.DistilledEnsemble(ensembles.GlobalEnsemble(MEMBERS)),
}
BUDGETS = {
    "equal compute": (1, 1, list(METHODS)),
    "equal traffic": (1, MEMBERS, list(METHODS)[:4]),
    "four times both": (MEMBERS, MEMBERS, ["FedAvg", "global ensemble", "distilled"]),
}
"""By name: the traffic and the compute allowed, as multiples of FedAvg's, and who competes."""


def train_within(
    federation: fq.Federation, name: str, budget: str, seed: int, rounds: int = ROUNDS
) -> fq.Run:
    """Train a method with as many rounds and local epochs as a budget allows."""
    traffic, compute, _ = BUDGETS[budget]
    models_a_round = MEMBERS if name in ("global ensemble", "distilled") else 1
    return fq.train(
        federation,
        METHODS[name],
        model=MODEL,
        local=replace(LOCAL, epochs=compute // traffic),
        rounds=rounds * traffic // models_a_round,
        seed=seed,
    )


@lru_cache(1)
def _data(seed: int) -> tuple[fq.Federation, SiteData]:
    federation = halved(fq.datasets.load(blood(), seed=seed, public=0.1, **SKEWED))
    return fq.sources.hold_out_class(federation, seed)


def _measure(seed: int, budget: str, method: str) -> pd.DataFrame:
    federation, unseen = _data(seed)
    run = train_within(federation, method, budget, seed)
    row = scores(run, federation.pooled("test"), unseen.test).to_frame().T
    return row.assign(megabytes=run.ledger.total() / 1e6, data=federation.name)


def main() -> None:
    """Run what the stored results lack."""
    cells = [
        {"seed": seed, "budget": budget, "method": method}
        for seed in range(8)
        for budget, (_, _, methods) in BUDGETS.items()
        for method in methods
    ]
    run_cells("ensemble_budgets", "python -m fluqlite.studies.ensembles", cells, _measure)


if __name__ == "__main__":
    main()
