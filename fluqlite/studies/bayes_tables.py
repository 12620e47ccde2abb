"""Compares classifiers with FedAvg on the heart, Pima and ICU tables, on the same splits."""

import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fluqlite.baselines import FedAvg
from fluqlite.data import datasets
from fluqlite.data.federation import OVERALL, Federation
from fluqlite.data.splits import Split
from fluqlite.engine.calibration import Calibrator, calibrate
from fluqlite.engine.method import Method
from fluqlite.engine.prediction import entropy
from fluqlite.engine.predictor import Predictor
from fluqlite.engine.run import Run
from fluqlite.engine.train import train
from fluqlite.metrics import evaluate
from fluqlite.randomness import stream
from fluqlite.studies.store import RESULTS, run_cells

TABLES = ("heart", "pima", "icu")
PUBLIC_SHARE = 0.1
MEASURES = ["accuracy", "auroc", "site_auroc", "nll", "ece", "ood_auroc", "bytes", "cpu_seconds"]
_SHIFTED_SHARE, _SHIFT = 0.25, 4.0


def out_of_range(x: np.ndarray, run: Run, rng: np.random.Generator) -> np.ndarray:
    """Return rows in which a random quarter of the columns lie 4 standard deviations off."""
    chosen = rng.random(x.shape).argsort(axis=1) < max(1, round(_SHIFTED_SHARE * x.shape[1]))
    mean, gain = run.preprocessing.mean, run.preprocessing.gain
    far = mean + rng.choice([-_SHIFT, _SHIFT], x.shape) / np.where(gain > 0, gain, 1)
    return np.where(chosen, far, x).astype(x.dtype)


def ood_auroc(
    run: Run, federation: Federation, split: Split, model: Predictor | None = None
) -> float:
    """How well uncertainty tells the split's rows from their :func:`out_of_range` copies.

    The score is the method's own OOD score, else its epistemic part, else its entropy. A ``model``
    that wraps the run is scored in its place.
    """
    scores, is_far = [], []
    for name, site in federation.sites.items():
        x = site[split].x
        both = (model or run).predict(
            np.vstack([x, out_of_range(x, run, stream(name, "far"))]), name
        )
        choices = (both.ood_score, both.epistemic, entropy(both.probs))
        scores.append(next(score for score in choices if score is not None))
        is_far.append(np.arange(2 * len(x)) >= len(x))
    return float(roc_auc_score(np.concatenate(is_far), np.concatenate(scores)))


def score(
    method: Method | Calibrator, federation: Federation, seed: int, split: Split, **options: Any
) -> dict[str, float]:
    """Train one classifier and return the ``MEASURES``; ``options`` go to ``train``.

    ``auroc`` ranks all sites' patients together, so knowing a site's prevalence raises it.
    ``site_auroc`` is the mean of the sites' own AUROCs, weighted by their rows. A calibrator
    wraps FedAvg.
    """
    start = time.process_time()
    trained = method if isinstance(method, Method) else FedAvg()
    run = train(federation, trained, seed=seed, workers=1, progress=False, **options)
    model = run if isinstance(method, Method) else calibrate(run, federation, method)
    seconds = time.process_time() - start
    table = evaluate(model, federation, split)
    sites = table.drop(OVERALL).dropna(subset="auroc")
    overall = {name: float(table[name][OVERALL]) for name in ("accuracy", "auroc", "nll", "ece")}
    return overall | {
        "site_auroc": float(np.average(sites["auroc"], weights=sites["rows"])),
        "ood_auroc": ood_auroc(run, federation, split, model),
        "bytes": model.ledger.total(),
        "cpu_seconds": seconds,
    }


def compare(
    name: str,
    command: str,
    methods: Mapping[str, Method | Calibrator],
    split: Split = "validation",
    *,
    seeds: Iterable[int] = range(5),
    tables: Iterable[str] = TABLES,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    folder: Path = RESULTS,
) -> pd.DataFrame:
    """Store a row per table, seed and method, FedAvg included. Stored rows are not run again.

    A method that needs public rows gets a tenth of the patients as such, and so does the FedAvg
    run that it is paired with, which leaves them unused.

    Args:
        name: The result file's name.
        command: The command that makes it.
        methods: The classifiers, by the label that the results give them.
        split: The rows to score. Choose on ``"validation"``, and score ``"test"`` once.
        seeds: Each fixes both the splits and the training.
        tables: The data sets.
        options: Further arguments of ``train``, by label.
        folder: Where the result file is.
    """
    shares = {label: PUBLIC_SHARE * method.needs_public for label, method in methods.items()}
    runs = [*(("FedAvg", share) for share in sorted(set(shares.values()))), *shares.items()]
    known: dict[str, Method | Calibrator] = {"FedAvg": FedAvg(), **methods}
    load = cache(datasets.load)

    def measure(dataset: str, split: Split, seed: int, method: str, public: float) -> pd.DataFrame:
        federation, own = load(dataset, seed=seed, public=public), (options or {}).get(method, {})
        return pd.DataFrame([score(known[method], federation, seed, split, **own)])[MEASURES]

    repeats = list(seeds)
    cells = (
        {"dataset": dataset, "split": split, "seed": seed, "method": label, "public": share}
        for dataset in tables
        for seed in repeats
        for label, share in runs
    )
    return run_cells(name, command, cells, measure, folder)


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """Return the means over seeds per data set and method, from what :func:`compare` stored.

    ``auroc_gap`` is the mean paired difference from FedAvg and ``auroc_gap_se`` its standard error.
    """
    pair = ["dataset", "split", "seed", "public"]
    is_fedavg = table["method"] == "FedAvg"
    paired = table.merge(table.loc[is_fedavg, [*pair, "auroc"]], on=pair, suffixes=("", "_fedavg"))
    paired["auroc_gap"] = paired["auroc"] - paired["auroc_fedavg"]
    paired.loc[(paired["method"] == "FedAvg") & (paired["public"] > 0), "method"] = (
        "FedAvg, public rows set aside"
    )
    groups = paired.groupby(["dataset", "method"], sort=False)
    return groups[[*MEASURES, "auroc_gap"]].mean().assign(auroc_gap_se=groups["auroc_gap"].sem())
