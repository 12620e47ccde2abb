"""The methods with one posterior for all sites, beside FedAvg on the heart, Pima and ICU tables."""

import sys
from dataclasses import replace

import pandas as pd

import fluqlite as fq
from fluqlite import bayes
from fluqlite.studies.bayes_tables import TABLES, compare
from fluqlite.studies.store import run_cells

_COMMAND = "python -m fluqlite.studies.bayes_global"

METHODS: dict[str, fq.Method | fq.Calibrator] = {
    type(method).__name__: method
    for method in (
        *(bayes.FederatedVI(), bayes.FederatedSGLD(), bayes.QLSD(), bayes.FederatedMetropolis()),
        *(bayes.ConsensusMonteCarlo(), bayes.FedEP(), bayes.Virtual(), bayes.FOLA(), bayes.FedPA()),
        *(bayes.FedBE(), bayes.FedPPD(), bayes.FedPPDDistilled(), bayes.PredictiveMixture()),
        *(bayes.CommitteeMachine(), bayes.PredictiveBayes(), bayes.LastLayerLaplace()),
    )
}
_PRIORS = {
    "FederatedVI": (0.1, 0.2, 0.4),
    "FederatedSGLD": (0.1, 0.2, 0.4),
    "ConsensusMonteCarlo": (0.1, 0.2, 0.4),
    "FedEP": (0.1, 0.2, 0.4),
    "FedPPD": (0.1, 0.2, 0.4),
    "LastLayerLaplace": (0.1, 0.3, 1.0),
}


def search() -> None:
    """Score the choices of prior on validation rows, for one method of each kind."""
    tried = {
        f"{name}(prior_std={std})": replace(METHODS[name], prior_std=std)  # type: ignore[type-var]
        for name, values in _PRIORS.items()
        for std in values
    }
    compare("bayes_global_search", f"{_COMMAND} search", tried, seeds=range(2))


def _consensus(dataset: str, seed: int, model: str) -> pd.DataFrame:
    """The same sites' draws, averaged as weights and as predictions, on validation rows."""
    federation, method = fq.datasets.load(dataset, seed=seed), bayes.ConsensusMonteCarlo()
    network = fq.models.LogisticRegression() if model == "linear" else None
    # With this prior, the mixture's sites run the very chains that the consensus combines.
    std = method.prior_std * len(federation.sites) ** 0.5
    methods = {
        "fedavg": fq.FedAvg(),
        "weights_averaged": method,
        "predictions_averaged": bayes.PredictiveMixture(prior_std=std, draws=method.draws),
    }
    runs = {
        name: fq.train(federation, own, model=network, seed=seed) for name, own in methods.items()
    }
    tables = {name: fq.evaluate(run, federation, "validation") for name, run in runs.items()}
    return pd.DataFrame([{name: table["auroc"]["overall"] for name, table in tables.items()}])


def main() -> None:
    """Run what the stored results lack; with the argument ``search``, the validation search."""
    if sys.argv[1:] == ["search"]:
        search()
        return
    compare("bayes_global", _COMMAND, METHODS, "test")
    cells = [
        {"dataset": dataset, "seed": seed, "model": model}
        for dataset in TABLES
        for seed in range(3)
        for model in ("linear", "network")
    ]
    run_cells("bayes_consensus", _COMMAND, cells, _consensus)


if __name__ == "__main__":
    main()
