"""The personal and Gaussian-process classifiers beside FedAvg, on the three tables.

``search`` scores, on validation rows, the settings among which a default was chosen. The other
methods kept their first settings. ``test`` scores every method's defaults on test rows.
"""

import argparse

import pandas as pd

from fluqlite import bayes
from fluqlite.baselines import FineTuning
from fluqlite.engine.method import Method
from fluqlite.engine.training.local import LocalTraining
from fluqlite.studies.bayes_tables import TABLES, compare, summarize
from fluqlite.studies.store import results

DEFAULTS: dict[str, Method] = {
    "fine-tuning": FineTuning(),
    "pFedBayes": bayes.PFedBayes(),
    "FedPop": bayes.FedPop(),
    "MetaVD": bayes.MetaVD(),
    "UM-pFSSL": bayes.UMPFSSL(),
    "pFedGP": bayes.PFedGP(),
    "FedCor": bayes.FedCor(),
    "searched weights": bayes.SearchedWeights(),
    "federated Thompson": bayes.FederatedThompson(),
}
PERSONAL = ["FedAvg", "fine-tuning", "pFedBayes", "FedPop", "MetaVD", "UM-pFSSL"]
_COLUMNS = {
    "accuracy": "accuracy",
    "auroc": "AUROC",
    "nll": "NLL",
    "ece": "ECE",
    "ood_auroc": "OOD",
}
METAVD = {
    f"MetaVD kl_weight={weight} variance_lr={lr}": bayes.MetaVD(weight, variance_lr=lr)
    for weight in (0.1, 0.3)
    for lr in (0.1, 0.3, 1.0)
}
UMPFSSL = {
    f"UM-pFSSL epochs={epochs} lr_decay={decay}": {
        "local": LocalTraining(epochs, lr=0.03, weight_decay=0.03, lr_decay=decay)
    }
    for epochs, decay in ((2, 1.0), (1, 1.0), (2, 0.9))
}


def stored_summary(methods: list[str]) -> pd.DataFrame:
    """These methods' stored test results, as means over the seeds, rounded for reading."""
    means = summarize(results("bayes_site_test"))
    means = means.loc[[(table, name) for table in TABLES for name in methods]]
    cost = {"MB": (means["bytes"] / 1e6).round(1), "CPU s": means["cpu_seconds"].round(2)}
    table = means[list(_COLUMNS)].rename(columns=_COLUMNS).round(3).assign(**cost)
    return table.rename_axis([None, None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["search", "test"])
    stage = parser.parse_args().stage
    name, command = f"bayes_site_{stage}", f"python -m fluqlite.studies.bayes_site {stage}"
    if stage == "search":
        methods = METAVD | dict.fromkeys(UMPFSSL, bayes.UMPFSSL())
        table = compare(name, command, methods, "validation", seeds=range(4), options=UMPFSSL)
    else:
        table = compare(name, command, DEFAULTS, "test")
    print(summarize(table).round(3).to_string())


if __name__ == "__main__":
    main()
