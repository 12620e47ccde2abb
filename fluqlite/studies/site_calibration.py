"""How much of FedAvg's miscalibration at single sites each remedy removes, on blood cells.

Run as ``python -m fluqlite.studies.site_calibration [FOLDER]``.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fluqlite as fq
from fluqlite.calibration import CalibratedFineTuning, SitePriors, SiteTemperature
from fluqlite.studies.image_models import BLOOD, skewed, trained
from fluqlite.studies.store import run_cells

Remedy = Callable[[fq.Run, fq.Federation], fq.Predictor]


def _then(*steps: fq.Method | fq.Calibrator) -> Remedy:
    def remedy(run: fq.Run, federation: fq.Federation) -> fq.Predictor:
        model: fq.Predictor = run
        for step in steps:
            if isinstance(step, fq.Method):  # with no rounds, only its last step is taken
                model = fq.train(federation, step, model=run.module, rounds=0, progress=False)
            else:
                model = fq.calibrate(model, federation, step)
        return model

    return remedy


REMEDIES = {
    "none": _then(),
    "one temperature": _then(fq.TemperatureScaling()),
    "site temperatures": _then(SiteTemperature()),
    "site priors": _then(SitePriors()),
    "site priors, site temperatures": _then(SitePriors(), SiteTemperature()),
    "fine-tuning": _then(fq.FineTuning()),
    "calibrated fine-tuning": _then(CalibratedFineTuning()),
}
RECIPE = "site priors"
"""The remedy with the lowest mean excess in the search on validation rows."""


def site_means(predictions: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """The plain mean over sites of each measure, given each site's probabilities and labels."""
    metrics = fq.metrics
    table = pd.DataFrame(
        {
            "ece": metrics.ece(probs, y),
            "floor": metrics.ece_floor(probs),
            "nll": metrics.nll(probs, y),
            "accuracy": metrics.accuracy(probs, y),
        }
        for probs, y in predictions
    )
    means = table.assign(excess=table["ece"] - table["floor"]).mean()
    return {str(name): value for name, value in means.items()}


def cross_fitted(run: fq.Run, federation: fq.Federation, remedy: Remedy) -> dict[str, float]:
    """Score each half of the validation rows with the remedy fitted on the other half."""
    probs = {
        name: np.empty((len(site.validation), run.schema.outputs))
        for name, site in federation.sites.items()
    }
    for half in (0, 1):
        sites = {
            name: replace(
                site, validation=site.validation.take(np.arange(half, len(probs[name]), 2))
            )
            for name, site in federation.sites.items()
        }
        model = remedy(run, replace(federation, sites=sites))
        for name, own in probs.items():
            own[1 - half :: 2] = model.predict(
                federation[name].validation.x[1 - half :: 2], name
            ).probs
    return site_means([(own, federation[name].validation.y) for name, own in probs.items()])


def tested(run: fq.Run, federation: fq.Federation, remedy: Remedy) -> dict[str, float]:
    """Fit the remedy on all validation rows, and score the test rows."""
    model, sites = remedy(run, federation), federation.sites.items()
    return site_means([(model.predict(s.test.x, name).probs, s.test.y) for name, s in sites])


def measure(folder: Path | None, split: str, seed: int) -> pd.DataFrame:
    """A row per remedy."""
    federation = skewed(BLOOD, seed)
    run = trained(federation, fq.FedAvg(), seed, folder)
    score = cross_fitted if split == "validation" else tested
    return pd.DataFrame(
        {"data": federation.name, "remedy": name} | score(run, federation, remedy)
        for name, remedy in REMEDIES.items()
    )


def main(folder: Path | None = None, splits: tuple[str, ...] = ("validation", "test")) -> None:
    """Store the search on validation rows, then the scores on test rows."""
    cells = [{"split": split, "seed": seed} for split in splits for seed in range(5)]
    command = "python -m fluqlite.studies.site_calibration"
    run_cells("site_calibration", command, cells, partial(measure, folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
