"""The repeated runs behind the first two chapters: ``python -m fluqlite.studies.foundations``.

No setting here was tuned: every method gets the same model and local training.
"""

import warnings

import numpy as np
import pandas as pd

import fluqlite as fq
from fluqlite.studies.store import run_cells

_COMMAND = "python -m fluqlite.studies.foundations"

PARTITIONS = {"IID": fq.IID(), "shards": fq.Shards(1)}
BASELINES = {
    "local only": fq.LocalOnly(),
    "pooled": fq.Pooled(),
    "FedAvg": fq.FedAvg(),
    "FedProx": fq.FedProx(mu=0.1),
    "FedAdam": fq.FedAdam(),
    "SCAFFOLD": fq.Scaffold(),
    "fine-tuned": fq.FineTuning(epochs=2),
}


def scores_of_one_split(federation: fq.Federation, seed: int) -> pd.DataFrame:
    """Per site, the accuracy of its own model and of the shared one, and the coverage of sets."""
    model = fq.models.LogisticRegression()
    alone = fq.train(federation, fq.LocalOnly(), model=model, seed=seed, progress=False)
    shared = fq.train(federation, fq.FedAvg(), model=model, seed=seed, progress=False)
    with warnings.catch_warnings(action="ignore", category=fq.conformal.TooFewScores):
        with_sets = fq.calibrate(shared, federation, fq.conformal.FCP(alpha=0.1))
    table = fq.evaluate(with_sets, federation, per_class=True)
    by_class = [f"coverage[{name}]" for name in federation.schema.classes]
    table["accuracy alone"] = fq.evaluate(alone, federation)["accuracy"]
    return table[["accuracy alone", "accuracy", "coverage", *by_class, "set_size"]]


def accuracy_elsewhere(run: fq.Run, federation: fq.Federation) -> float:
    """The mean over sites of the accuracy of that site's model on every site's test rows."""
    rows = federation.pooled("test")
    sites = run.sites if run.is_personal else [None]
    return float(np.mean([np.mean(run.predict(rows.x, site).labels == rows.y) for site in sites]))


def _heart(splits: int) -> pd.DataFrame:
    tables = [scores_of_one_split(fq.datasets.load("heart", seed=s), s) for s in range(splits)]
    return pd.concat(tables).groupby("site", sort=False).mean().reset_index()


def _x_rays(partition: str, method: str, seed: int) -> pd.DataFrame:
    federation = fq.datasets.load(
        "pneumoniamnist", sites=6, partition=PARTITIONS[partition], max_patients=2400, seed=seed
    )
    model, local = fq.models.SmallCNN((8, 16), 32), fq.LocalTraining(2, lr=0.05, momentum=0)
    run = fq.train(federation, BASELINES[method], model=model, local=local, rounds=12, seed=seed)
    overall = fq.evaluate(run, federation).loc[["overall"], ["accuracy", "nll"]]
    return overall.assign(elsewhere=accuracy_elsewhere(run, federation))


def main() -> None:
    """Run what the stored results lack."""
    run_cells("heart_splits", _COMMAND, [{"splits": 200}], _heart)
    cells = [
        {"partition": partition, "method": method, "seed": seed}
        for seed in range(5)
        for partition in PARTITIONS
        for method in BASELINES
    ]
    run_cells("x_ray_baselines", _COMMAND, cells, _x_rays)


if __name__ == "__main__":
    main()
