"""Each method with its defaults: ``python -m fluqlite.studies.ensemble_defaults``.

Validation rows only are scored. These are the rows and the seed on which the defaults were chosen,
so the scores flatter them a little. The rows with settings are alternatives that were turned down.
"""

from functools import lru_cache
from typing import Any

import pandas as pd

import fluqlite as fq
from fluqlite.catalogue import procedures
from fluqlite.evidential import DUQ, EDL, FedPN, NatPN, PostNet
from fluqlite.studies.cells import blood
from fluqlite.studies.store import run_cells

_COMMAND = "python -m fluqlite.studies.ensemble_defaults"
_FAMILIES = ("ensembles", "evidential")
METHODS: dict[str, Any] = {
    "FedAvg": fq.FedAvg(),
    **{cls.__name__: cls() for cls in procedures() if cls.about.family in _FAMILIES},
}
ALTERNATIVES = {
    "DUQ(decay=0.9)": DUQ(decay=0.9),
    "EDL(fit=squared, penalty=1)": EDL("squared", 1.0),
    "FedPN(density_weight=0.01)": FedPN(density_weight=0.01),
    "NatPN(latent=8)": NatPN(latent=8),
    "PostNet(latent=4)": PostNet(latent=4),
}


@lru_cache(1)
def _data(dataset: str) -> fq.Federation:
    if dataset != "blood":
        return fq.datasets.load(dataset, public=0.1)
    shares: dict[str, Any] = {"validation": 0.3, "calibration": 0, "test": 0.1, "public": 0.1}
    return fq.datasets.load(
        blood(), sites=5, partition=fq.Dirichlet(0.5), max_patients=3000, **shares
    )


def _measure(dataset: str, method: str) -> pd.DataFrame:
    federation = _data(dataset)
    run, rows = (
        fq.train(federation, (METHODS | ALTERNATIVES)[method]),
        federation.pooled("validation"),
    )
    probs = run.predict(rows.x).probs
    row = {name: getattr(fq.metrics, name)(probs, rows.y) for name in ("auroc", "accuracy", "nll")}
    return pd.DataFrame([row | {"data": federation.name}])


def main() -> None:
    """Run what the stored results lack."""
    tables = [(dataset, METHODS | ALTERNATIVES) for dataset in ("heart", "pima", "icu")]
    own_heads = ["FedAvg", *(name for name, m in METHODS.items() if m.about.family == "evidential")]
    cells = [
        {"dataset": dataset, "method": method}
        for dataset, methods in [*tables, ("blood", own_heads)]
        for method in methods
    ]
    run_cells("ensemble_defaults", _COMMAND, cells, _measure)


if __name__ == "__main__":
    main()
